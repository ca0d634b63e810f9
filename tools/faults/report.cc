#include "faults/report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/lists.h"
#include "base/status.h"
#include "common/json.h"
#include "common/output.h"

namespace funcol::tools::faults {
namespace {

std::string violation_name(Violation violation) {
  return std::string(kViolationNames[static_cast<int>(violation)]);
}

// The median and the worst of `times`, in milliseconds.
std::pair<double, double> median_and_worst(std::vector<absl::Duration> times) {
  std::ranges::sort(times);
  const absl::Duration median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  return {absl::ToDoubleMilliseconds(median), absl::ToDoubleMilliseconds(times.back())};
}

std::string table_of(const FaultReport& report) {
  std::string table =
      absl::StrFormat("%-12s %-24s %7s %7s %10s %10s\n", "fault", "moment or difference", "trials",
                      "failed", "median ms", "worst ms");
  for (const auto& [key, tally] : report.tallies) {
    absl::StrAppendFormat(&table, "%-12s %-24s %7d %7d ", std::string(name_of(key.first)),
                          key.second, tally.trials, tally.failed);
    if (tally.detection_times.empty()) {
      absl::StrAppendFormat(&table, "%10s %10s\n", "-", "-");
    } else {
      const auto [median, worst] = median_and_worst(tally.detection_times);
      absl::StrAppendFormat(&table, "%10.1f %10.1f\n", median, worst);
    }
  }
  return table;
}

std::string describe_host(const Trial& trial, int host) {
  std::vector<int> ranks;
  for (int rank = 0; rank < trial.ranks(); ++rank) {
    if (trial.hosts[rank] == host) ranks.push_back(rank);
  }
  return detail::name_ranks(ranks);
}

std::string describe_target(const Trial& trial) {
  const Fault& fault = trial.fault;
  if (fault.kind != FaultKind::kCut) return detail::text("rank ", fault.victim);
  return detail::text(describe_host(trial, trial.hosts[fault.victim]), " from ",
                      fault.far_host ? describe_host(trial, *fault.far_host) : "the rest");
}

}  // namespace

void FaultReport::count(FaultKind kind, const TrialResult& result) {
  Tally& tally = tallies[{kind, result.circumstance}];
  ++tally.trials;
  if (result.findings.empty()) {
    ++run.passed;
    tally.detection_times.insert(tally.detection_times.end(), result.detection_times.begin(),
                                 result.detection_times.end());
    return;
  }
  ++tally.failed;
  for (size_t violation = 0; violation < violations.size(); ++violation) {
    violations[violation] += std::ranges::count(result.findings, static_cast<Violation>(violation),
                                                &Finding::violation) > 0;
  }
}

std::string heading_of(const FaultReport& report) {
  return detail::text(
      "funcol stress --faults: seed ", report.run.seed, ", ", report.run.ranks, " ranks",
      report.hosts.empty() ? "" : " on hosts of ", absl::StrJoin(report.hosts, ","), ", ",
      printable(describe(report.run.platform.value_or(Platform()))), ", timeout ", report.timeout,
      "\n",
      report.run.threads ? "The ranks are threads and get no signals: for a kill the "
                           "victim drops its groups, and for a stall it sleeps.\n"
                         : "");
}

FailureAccount account_of(const std::string& id, const Trial& trial, const TrialResult& result,
                          const std::string& folder, const std::vector<std::string>& command) {
  const std::string fault =
      detail::text(name_of(trial.fault.kind), " of ", describe_target(trial), " (",
                   result.circumstance, ") on the mesh ", mesh_text(trial.plan.program().mesh),
                   trial.ranks_linger ? ", where failed ranks stay" : "");
  std::vector<std::string> lines = {detail::text("FAILED ", id, ": ", fault)};
  std::vector<Json> findings;
  for (const auto& [violation, message] : result.findings) {
    lines.push_back(detail::text("  ", violation_name(violation), ": ", message));
    findings.push_back(Json::object({{"kind", violation_name(violation)}, {"message", message}}));
  }
  lines.push_back("  The ranks' output and flight records: " + folder);
  lines.emplace_back("  To run it again:");
  for (const std::string& word : command) lines.back() += ' ' + shell_word(word);
  Json json = Json::object({{"id", id}, {"fault", fault}, {"findings", findings}});
  json.set("folder", folder).set("command", command);
  return {id, violation_name(result.findings[0].violation), result.findings[0].message, lines,
          json};
}

std::string summary_of(const FaultReport& report) {
  std::string out = detail::text(
      "\n", table_of(report),
      "Times are from the fault to each survivor's error; for a stall, beyond the timeout.\n\n");
  for (size_t violation = 0; violation < kViolationNames.size(); ++violation) {
    out += detail::text(violation == 0 ? "" : ", ", kViolationNames[violation], " ",
                        report.violations[violation]);
  }
  out += '\n';
  if (report.repeats > 0) {
    out += detail::text("Attempts repeated, since the machine was busy: ", report.repeats, "\n");
  }
  if (report.gave_up) out += "Stopped early: too many trials failed.\n";
  if (report.run.interrupted) out += "Interrupted.\n";
  return out + absl::StrFormat("%d passed, %d failed in %.1f s\n", report.run.passed,
                               report.run.failures.size(),
                               absl::ToDoubleSeconds(report.run.elapsed));
}

std::string json_of(const FaultReport& report) {
  Json violations = Json::object();
  for (size_t violation = 0; violation < kViolationNames.size(); ++violation) {
    violations.set(kViolationNames[violation], report.violations[violation]);
  }
  std::vector<Json> rows;
  for (const auto& [key, tally] : report.tallies) {
    Json& row = rows.emplace_back(Json::object());
    row.set("fault", name_of(key.first)).set("circumstance", key.second);
    row.set("trials", tally.trials).set("failed", tally.failed);
    if (tally.detection_times.empty()) continue;
    const auto [median, worst] = median_and_worst(tally.detection_times);
    row.set("median_ms", median).set("worst_ms", worst);
  }
  Json json = report.run.json().set("repeats", report.repeats);
  json.set("threads", report.run.threads)
      .set("timeout_ms", absl::ToDoubleMilliseconds(report.timeout));
  if (!report.hosts.empty()) json.set("hosts", report.hosts);
  return json.set("bad_outcomes", violations).set("faults", rows).text() + '\n';
}

}  // namespace funcol::tools::faults
