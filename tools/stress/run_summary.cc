#include "stress/run_summary.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <random>

#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/output.h"

namespace funcol::tools {
namespace {

std::string xml_text(const std::string& words) { return escape_xml(printable(words)); }

std::string xml_property(const char* name, const std::string& value) {
  return detail::text(R"(      <property name=")", name, R"(" value=")", xml_text(value), "\"/>\n");
}

std::string junit_of(const RunSummary& run, const char* suite, const char* class_name,
                     const char* passes) {
  using detail::text;
  const std::vector<FailureAccount>& failures = run.failures;
  const bool shows_passes = run.passed > 0 || failures.empty();
  const bool shows_skip = run.cases_without_saves > 0;
  const std::string seconds = absl::StrFormat("%.3f", absl::ToDoubleSeconds(run.elapsed));
  std::string xml =
      absl::StrFormat(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="%s" tests="%d" failures="%d" errors="0" time="%s">
    <properties>
)",
                      suite, failures.size() + (shows_passes ? 1 : 0) + (shows_skip ? 1 : 0),
                      failures.size(), seconds);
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
  if (shows_skip) {
    xml += text(test_case, R"(save_and_load"><skipped message=")", xml_text(run.saves_left_out()),
                "\"/></testcase>\n");
  }
  for (const FailureAccount& failure : failures) {
    xml += text(test_case, xml_text(failure.id), "\">\n", R"(      <failure type=")", failure.kind,
                R"(" message=")", xml_text(failure.message), "\">", escape_xml(failure.text()),
                "</failure>\n    </testcase>\n");
  }
  return xml + "  </testsuite>\n</testsuites>\n";
}

}  // namespace

std::string FailureAccount::text() const {
  std::string out;
  for (const std::string& line : lines) out += printable(line) + '\n';
  return out;
}

absl::StatusOr<RunSummary> RunSummary::begin(const StressOptions& options, int ranks) {
  if (!options.junit_file.empty()) FUNCOL_RETURN_IF_ERROR(write_file(options.junit_file, ""));
  return RunSummary{options.seed.value_or(std::random_device()()), ranks, options.job.threads};
}

Json RunSummary::json() const {
  std::vector<Json> list;
  std::ranges::transform(failures, std::back_inserter(list), &FailureAccount::json);
  Json json = Json::object().set("seed", seed).set("ranks", ranks);
  if (platform) json.set("backend", platform->backend).set("device", platform->device);
  json.set("passed", passed).set("failed", failures.size()).set("failures", list);
  json.set("interrupted", interrupted).set("seconds", absl::ToDoubleSeconds(elapsed));
  if (cases_without_saves > 0) {
    json.set("saves_left_out",
             Json::object({{"cases", cases_without_saves}, {"cause", no_saves_cause}}));
  }
  return json;
}

std::string RunSummary::saves_left_out() const {
  return detail::text("Left save_and_load out of ", counted(cases_without_saves, "case"), ": ",
                      no_saves_cause);
}

int RunSummary::finish(const StressOptions& options, const char* suite, const char* class_name,
                       const char* passes, absl::Status status) const {
  if (!options.junit_file.empty()) {
    status.Update(write_file(options.junit_file, junit_of(*this, suite, class_name, passes)));
  }
  if (!status.ok()) return complain(status, kExitCheckFailed);
  if (!failures.empty()) return kExitCheckFailed;
  return interrupted ? 128 + interruption() : kExitGood;
}

void show_progress(const std::string& line) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << detail::text("\r\033[K", line);
}

}  // namespace funcol::tools
