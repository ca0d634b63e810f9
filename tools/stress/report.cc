#include "stress/report.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "common/output.h"
#include "common/printable.h"

namespace funcol::tools {
namespace {

using detail::text;

std::string xml_text(const std::string& words) { return escape_xml(printable(words)); }

// It runs a case where this run did, since a fault may be one backend's alone.
std::string replay_command(const StressReport& report) {
  const std::string backend = report.platform.value_or(Platform()).backend;
  const bool named = backend == "nccl" || backend == "gloo";
  return text("funcol replay", named ? text(" --backend ", backend) : "",
              report.threads ? " --threads" : "");
}

std::vector<std::string> account_of(const StressFailure& failure, const std::string& replay) {
  std::vector<std::string> lines = {text("FAILED ", failure.id),
                                    text("  ", failure.verdict.message)};
  if (!failure.shrinking.empty()) lines.push_back(failure.shrinking);
  if (failure.shrunk_verdict) lines.push_back(text("  ", failure.shrunk_verdict->message));
  if (!failure.file.empty()) {
    const std::string path = text(failure.file.starts_with('-') ? "./" : "", failure.file);
    lines.push_back(text("To reproduce: ", replay, " ", shell_word(path)));
  } else if (!failure.line.empty()) {
    lines.push_back(text("To reproduce, give this line to ", replay, ":"));
    lines.push_back(failure.line);
  }
  return lines;
}

Json failure_json(const StressFailure& failure) {
  Json json = Json::object().set("id", failure.id);
  add_verdict(json, failure.verdict);
  if (!failure.shrinking.empty()) json.set("shrinking", failure.shrinking);
  if (failure.shrunk_verdict) json.set("shrunk_message", failure.shrunk_verdict->message);
  if (!failure.file.empty()) json.set("file", failure.file);
  if (!failure.line.empty()) json.set("case", failure.line);
  return json;
}

std::string failure_xml(const StressFailure& failure, const std::string& replay) {
  std::string body;
  for (const std::string& line : account_of(failure, replay)) body += xml_text(line) + '\n';
  // The file may be gone by the time that anyone reads the report.
  if (!failure.file.empty()) body += xml_text(failure.line) + '\n';
  return text(R"(    <testcase classname="funcol.stress" name=")", xml_text(failure.id), "\">\n",
              R"(      <failure type=")", kind_name(failure.verdict.kind), R"(" message=")",
              xml_text(failure.verdict.message), "\">", body, "</failure>\n    </testcase>\n");
}

std::string platform_xml(const StressReport& report) {
  if (!report.platform) return "";
  return absl::StrFormat(R"(      <property name="backend" value="%s"/>
      <property name="device" value="%s"/>
)",
                         xml_text(report.platform->backend), xml_text(report.platform->device));
}

std::string seconds(const StressReport& report) {
  return absl::StrFormat("%.3f", absl::ToDoubleSeconds(report.elapsed));
}

}  // namespace

std::string report_text(const StressReport& report) {
  std::string out;
  if (report.coverage.steps() > 0) {
    out = absl::StrFormat("\nCovered in %d steps and %.1f s:\n%s\n", report.coverage.steps(),
                          absl::ToDoubleSeconds(report.elapsed), report.coverage.table());
  }
  if (report.failure) {
    for (const std::string& line : account_of(*report.failure, replay_command(report))) {
      out += printable(line) + '\n';
    }
  }
  if (report.interrupted) out += "Interrupted.\n";
  return text(out, report.passed, " passed, ", report.failure ? 1 : 0, " failed\n");
}

std::string report_json(const StressReport& report) {
  std::vector<Json> failures;
  if (report.failure) failures.push_back(failure_json(*report.failure));
  Json json = Json::object().set("seed", report.seed).set("ranks", report.ranks);
  if (report.platform) {
    json.set("backend", report.platform->backend).set("device", report.platform->device);
  }
  json.set("passed", report.passed).set("failed", failures.size()).set("failures", failures);
  json.set("interrupted", report.interrupted).set("seconds", absl::ToDoubleSeconds(report.elapsed));
  json.set("steps", report.coverage.steps()).set("coverage", report.coverage.json());
  return json.text() + '\n';
}

std::string report_junit(const StressReport& report) {
  // One entry stands for all the cases that passed, of which there may be millions.
  const bool shows_passes = report.passed > 0 || !report.failure;
  const int failures = report.failure ? 1 : 0;
  std::string xml = absl::StrFormat(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="funcol stress" tests="%d" failures="%d" errors="0" time="%s">
    <properties>
      <property name="seed" value="%d"/>
      <property name="ranks" value="%d"/>
      <property name="passed" value="%d"/>
%s    </properties>
)",
                                    failures + (shows_passes ? 1 : 0), failures, seconds(report),
                                    report.seed, report.ranks, report.passed, platform_xml(report));
  if (shows_passes) {
    xml += text(R"(    <testcase classname="funcol.stress" name="programs on )", report.ranks,
                R"( ranks" time=")", seconds(report), "\">",
                report.interrupted ? R"(<skipped message="interrupted"/>)" : "", "</testcase>\n");
  }
  if (report.failure) xml += failure_xml(*report.failure, replay_command(report));
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace funcol::tools
