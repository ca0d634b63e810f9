#include "stress/run_summary.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <iostream>

#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/output.h"
#include "common/printable.h"

namespace funcol::tools {
namespace {

std::string xml_text(const std::string& words) { return escape_xml(printable(words)); }

std::string xml_property(const char* name, const std::string& value) {
  return detail::text(R"(      <property name=")", name, R"(" value=")", xml_text(value), "\"/>\n");
}

}  // namespace

Json RunSummary::json(const std::vector<Json>& failures) const {
  Json json = Json::object().set("seed", seed).set("ranks", ranks);
  if (platform) json.set("backend", platform->backend).set("device", platform->device);
  json.set("passed", passed).set("failed", failures.size()).set("failures", failures);
  json.set("interrupted", interrupted).set("seconds", absl::ToDoubleSeconds(elapsed));
  return json;
}

int RunSummary::exit_status(bool failed) const {
  if (failed) return kExitCheckFailed;
  return interrupted ? 128 + interruption() : kExitGood;
}

std::string JUnitSuite::xml(const RunSummary& run) const {
  using detail::text;
  const bool shows_passes = run.passed > 0 || failures.empty();
  const std::string seconds = absl::StrFormat("%.3f", absl::ToDoubleSeconds(run.elapsed));
  std::string xml =
      absl::StrFormat(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="%s" tests="%d" failures="%d" errors="0" time="%s">
    <properties>
)",
                      name, failures.size() + (shows_passes ? 1 : 0), failures.size(), seconds);
  xml += xml_property("seed", text(run.seed)) + xml_property("ranks", text(run.ranks)) +
         xml_property("passed", text(run.passed));
  if (run.platform) {
    xml += xml_property("backend", run.platform->backend) +
           xml_property("device", run.platform->device);
  }
  xml += "    </properties>\n";
  const std::string test_case = text(R"(    <testcase classname=")", class_name, R"(" name=")");
  if (shows_passes) {
    xml += text(test_case, passes, " on ", run.ranks, R"( ranks" time=")", seconds, "\">",
                run.interrupted ? R"(<skipped message="interrupted"/>)" : "", "</testcase>\n");
  }
  for (const Failure& failure : failures) {
    xml += text(test_case, xml_text(failure.id), "\">\n", R"(      <failure type=")", failure.type,
                R"(" message=")", xml_text(failure.message), "\">");
    for (const std::string& line : failure.lines) xml += xml_text(line) + '\n';
    xml += "</failure>\n    </testcase>\n";
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

absl::Status save_junit(const std::string& path, const std::string& content) {
  return path.empty() ? absl::OkStatus() : write_file(path, content);
}

void ProgressLine::show(const std::string& line) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << detail::text("\r\033[K", line);
  next_ = detail::Deadline(absl::Milliseconds(200));
}

}  // namespace funcol::tools
