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

std::string harm_name(Harm harm) { return std::string(kHarmNames[static_cast<int>(harm)]); }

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
    findings.push_back(
        Json::object().set("kind", harm_name(finding.harm)).set("message", finding.message));
  }
  return Json::object()
      .set("id", failure.id)
      .set("fault", failure.fault)
      .set("findings", findings)
      .set("folder", failure.folder)
      .set("command", failure.command);
}

}  // namespace

void FaultReport::count(FaultKind kind, const Judgement& judgement) {
  Tally& tally = tallies[{kind, judgement.circumstance}];
  ++tally.trials;
  if (judgement.findings.empty()) {
    ++passed;
    tally.detection_times.insert(tally.detection_times.end(), judgement.detection_times.begin(),
                                 judgement.detection_times.end());
    return;
  }
  ++tally.failed;
  for (size_t harm = 0; harm < harms.size(); ++harm) {
    harms[harm] +=
        std::ranges::count(judgement.findings, static_cast<Harm>(harm), &Finding::harm) > 0;
  }
}

std::string heading_of(const FaultReport& report) {
  return detail::text("funcol stress --faults: seed ", report.seed, ", ", report.ranks, " ranks, ",
                      printable(describe(report.platform)), ", timeout ", report.timeout, "\n",
                      report.threads ? "The ranks are threads and get no signals: for a kill the "
                                       "victim drops its groups, and for a stall it sleeps.\n"
                                     : "");
}

std::string account_of(const FailedTrial& failure) {
  std::string out = detail::text("FAILED ", failure.id, ": ", printable(failure.fault), "\n");
  for (const Finding& finding : failure.findings) {
    out += detail::text("  ", harm_name(finding.harm), ": ", printable(finding.message), "\n");
  }
  return detail::text(out, "  The ranks' output and flight records: ", printable(failure.folder),
                      "\n  To run it again: ", printable(command_line(failure.command)), "\n");
}

std::string summary_of(const FaultReport& report) {
  std::string out = detail::text(
      "\n", table_of(report),
      "Times are from the fault to each survivor's error; for a stall, beyond the timeout.\n\n");
  for (size_t harm = 0; harm < kHarmNames.size(); ++harm) {
    out += detail::text(harm == 0 ? "" : ", ", kHarmNames[harm], " ", report.harms[harm]);
  }
  out += '\n';
  if (report.repeats > 0) {
    out += detail::text("Attempts repeated with a longer timeout, since the machine was busy: ",
                        report.repeats, "\n");
  }
  if (report.gave_up) out += "Stopped early: too many trials failed.\n";
  if (report.interrupted) out += "Interrupted.\n";
  return out + absl::StrFormat("%d passed, %d failed in %.1f s\n", report.passed,
                               report.failures.size(), absl::ToDoubleSeconds(report.elapsed));
}

std::string json_of(const FaultReport& report) {
  Json harms = Json::object();
  for (size_t harm = 0; harm < kHarmNames.size(); ++harm) {
    harms.set(kHarmNames[harm], report.harms[harm]);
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

  Json json = Json::object().set("seed", report.seed).set("ranks", report.ranks);
  json.set("backend", report.platform.backend).set("device", report.platform.device);
  json.set("threads", report.threads).set("timeout_ms", absl::ToDoubleMilliseconds(report.timeout));
  json.set("passed", report.passed).set("failed", failures.size()).set("failures", failures);
  json.set("repeats", report.repeats).set("interrupted", report.interrupted);
  json.set("seconds", absl::ToDoubleSeconds(report.elapsed));
  return json.set("bad_outcomes", harms).set("faults", rows).text() + '\n';
}

std::string junit_of(const FaultReport& report) {
  // One entry stands for all the trials that passed.
  const bool shows_passes = report.passed > 0 || report.failures.empty();
  std::string xml = absl::StrFormat(
      R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="funcol stress --faults" tests="%d" failures="%d" errors="0" time="%.3f">
    <properties>
      <property name="seed" value="%d"/>
      <property name="ranks" value="%d"/>
      <property name="passed" value="%d"/>
      <property name="backend" value="%s"/>
      <property name="device" value="%s"/>
    </properties>
)",
      report.failures.size() + (shows_passes ? 1 : 0), report.failures.size(),
      absl::ToDoubleSeconds(report.elapsed), report.seed, report.ranks, report.passed,
      escape_xml(printable(report.platform.backend)),
      escape_xml(printable(report.platform.device)));
  if (shows_passes) {
    xml += detail::text(
        R"(    <testcase classname="funcol.faults" name="trials on )", report.ranks, R"( ranks">)",
        report.interrupted ? R"(<skipped message="interrupted"/>)" : "", "</testcase>\n");
  }
  for (const FailedTrial& failure : report.failures) {
    const Finding& first = failure.findings.front();
    xml += detail::text(R"(    <testcase classname="funcol.faults" name=")", failure.id, "\">\n",
                        R"(      <failure type=")", harm_name(first.harm), R"(" message=")",
                        escape_xml(printable(first.message)), "\">",
                        escape_xml(account_of(failure)), "</failure>\n    </testcase>\n");
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace funcol::tools::faults
