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

// The command runs a case where this run did, since a fault may be one backend's alone.
std::string replay_command(const StressReport& report) {
  const std::string backend = report.run.platform.value_or(Platform()).backend;
  const bool named = backend == "nccl" || backend == "gloo";
  return text("funcol replay", named ? text(" --backend ", backend) : "",
              report.run.threads ? " --threads" : "");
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

}  // namespace

std::string report_text(const StressReport& report) {
  std::string out;
  if (report.coverage.steps() > 0) {
    out = absl::StrFormat("\nCovered in %d steps and %.1f s:\n%s\n", report.coverage.steps(),
                          absl::ToDoubleSeconds(report.run.elapsed), report.coverage.table());
  }
  if (report.failure) {
    for (const std::string& line : account_of(*report.failure, replay_command(report))) {
      out += printable(line) + '\n';
    }
  }
  if (report.run.interrupted) out += "Interrupted.\n";
  return text(out, report.run.passed, " passed, ", report.failure ? 1 : 0, " failed\n");
}

std::string report_json(const StressReport& report) {
  std::vector<Json> failures;
  if (report.failure) failures.push_back(failure_json(*report.failure));
  Json json = report.run.json(failures);
  json.set("steps", report.coverage.steps()).set("coverage", report.coverage.json());
  return json.text() + '\n';
}

std::string report_junit(const StressReport& report) {
  JUnitSuite suite = {"funcol stress", "funcol.stress", "programs"};
  if (const std::optional<StressFailure>& failure = report.failure) {
    std::vector<std::string> lines = account_of(*failure, replay_command(report));
    // The file may be gone by the time that anyone reads the report.
    if (!failure->file.empty()) lines.push_back(failure->line);
    suite.failures.push_back({failure->id, std::string(kind_name(failure->verdict.kind)),
                              failure->verdict.message, lines});
  }
  return suite.xml(report.run);
}

}  // namespace funcol::tools
