#include "faults/report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/status.h"
#include "common/json.h"
#include "common/output.h"
#include "common/printable.h"

namespace funcol::tools::faults {
namespace {

std::string command_line(const std::vector<std::string>& words) {
  return absl::StrJoin(
      words, " ", [](std::string* line, const std::string& word) { *line += shell_word(word); });
}

std::string violation_name(Violation violation) {
  return std::string(kViolationNames[static_cast<int>(violation)]);
}

// In milliseconds.
struct Spread {
  explicit Spread(std::vector<absl::Duration> times) {
    std::ranges::sort(times);
    median =
        absl::ToDoubleMilliseconds((times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2);
    worst = absl::ToDoubleMilliseconds(times.back());
  }

  double median;
  double worst;
};

std::string table_of(const FaultReport& report) {
  constexpr char kRow[] = "%-12s %-24s %7s %7s %10s %10s\n";
  std::string table = absl::StrFormat(kRow, "fault", "moment or difference", "trials", "failed",
                                      "median ms", "worst ms");
  for (const auto& [key, tally] : report.tallies) {
    std::string median = "-";
    std::string worst = "-";
    if (!tally.detection_times.empty()) {
      const Spread spread(tally.detection_times);
      median = absl::StrFormat("%.1f", spread.median);
      worst = absl::StrFormat("%.1f", spread.worst);
    }
    table +=
        absl::StrFormat(kRow, std::string(name_of(key.first)), key.second,
                        std::to_string(tally.trials), std::to_string(tally.failed), median, worst);
  }
  return table;
}

Json trial_json(const FailedTrial& failure) {
  std::vector<Json> findings;
  findings.reserve(failure.findings.size());
  for (const Finding& finding : failure.findings) {
    findings.push_back(Json::object()
                           .set("kind", violation_name(finding.violation))
                           .set("message", finding.message));
  }
  return Json::object()
      .set("id", failure.id)
      .set("fault", failure.fault)
      .set("findings", findings)
      .set("folder", failure.folder)
      .set("command", failure.command);
}

std::vector<std::string> lines_of(const FailedTrial& failure) {
  std::vector<std::string> lines = {detail::text("FAILED ", failure.id, ": ", failure.fault)};
  for (const Finding& finding : failure.findings) {
    lines.push_back(detail::text("  ", violation_name(finding.violation), ": ", finding.message));
  }
  lines.push_back("  The ranks' output and flight records: " + failure.folder);
  lines.push_back("  To run it again: " + command_line(failure.command));
  return lines;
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
  return detail::text("funcol stress --faults: seed ", report.run.seed, ", ", report.run.ranks,
                      " ranks, ", printable(describe(report.run.platform.value_or(Platform()))),
                      ", timeout ", report.timeout, "\n",
                      report.run.threads
                          ? "The ranks are threads and get no signals: for a kill the "
                            "victim drops its groups, and for a stall it sleeps.\n"
                          : "");
}

std::string account_of(const FailedTrial& failure) {
  std::string out;
  for (const std::string& line : lines_of(failure)) out += printable(line) + '\n';
  return out;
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
    out += detail::text("Attempts repeated with a longer timeout, since the machine was busy: ",
                        report.repeats, "\n");
  }
  if (report.gave_up) out += "Stopped early: too many trials failed.\n";
  if (report.run.interrupted) out += "Interrupted.\n";
  return out + absl::StrFormat("%d passed, %d failed in %.1f s\n", report.run.passed,
                               report.failures.size(), absl::ToDoubleSeconds(report.run.elapsed));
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
    const Spread spread(tally.detection_times);
    row.set("median_ms", spread.median).set("worst_ms", spread.worst);
  }
  std::vector<Json> failures;
  failures.reserve(report.failures.size());
  for (const FailedTrial& failure : report.failures) failures.push_back(trial_json(failure));

  Json json = report.run.json(failures).set("repeats", report.repeats);
  json.set("threads", report.run.threads)
      .set("timeout_ms", absl::ToDoubleMilliseconds(report.timeout));
  return json.set("bad_outcomes", violations).set("faults", rows).text() + '\n';
}

std::string junit_of(const FaultReport& report) {
  JUnitSuite suite = {"funcol stress --faults", "funcol.faults", "trials"};
  for (const FailedTrial& failure : report.failures) {
    const Finding& first = failure.findings.front();
    suite.failures.push_back(
        {failure.id, violation_name(first.violation), first.message, lines_of(failure)});
  }
  return suite.xml(report.run);
}

}  // namespace funcol::tools::faults
