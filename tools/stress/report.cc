#include "stress/report.h"

#include <absl/strings/str_format.h>

#include <vector>

#include "base/status.h"
#include "common/output.h"

namespace funcol::tools {
namespace {

using detail::text;

// The command runs a case where this run did, since a fault may be one backend's alone.
std::string replay_command(const RunSummary& run) {
  const std::string backend = run.platform.value_or(Platform()).backend;
  const bool named = backend == "nccl" || backend == "gloo";
  return text("funcol replay", named ? text(" --backend ", backend) : "",
              run.threads ? " --threads" : "");
}

// The account of the run's failure, if there is a failure.
std::vector<FailureAccount> accounts_of(const StressReport& report) {
  if (!report.failure) return {};
  const StressFailure& failure = *report.failure;
  std::vector<std::string> lines = {text("FAILED ", failure.id),
                                    text("  ", failure.verdict.message)};
  Json json = Json::object().set("id", failure.id);
  add_verdict(json, failure.verdict);
  if (!failure.shrinking.empty()) {
    lines.push_back(failure.shrinking);
    json.set("shrinking", failure.shrinking);
  }
  if (failure.shrunk_verdict) {
    lines.push_back(text("  ", failure.shrunk_verdict->message));
    json.set("shrunk_message", failure.shrunk_verdict->message);
  }
  if (!failure.file.empty()) {
    const std::string path = text(failure.file.starts_with('-') ? "./" : "", failure.file);
    lines.push_back(text("To reproduce: ", replay_command(report.run), " ", shell_word(path)));
    json.set("file", failure.file);
  } else if (!failure.line.empty()) {
    lines.push_back(text("To reproduce, give this line to ", replay_command(report.run), ":"));
    lines.push_back(failure.line);
  }
  if (!failure.line.empty()) json.set("case", failure.line);
  return {
      {failure.id, text(kind_name(failure.verdict.kind)), failure.verdict.message, lines, json}};
}

}  // namespace

std::string report_text(const StressReport& report) {
  std::string out;
  if (report.coverage.steps() > 0) {
    out = absl::StrFormat("\nCovered in %d steps and %.1f s:\n%s\n", report.coverage.steps(),
                          absl::ToDoubleSeconds(report.run.elapsed), report.coverage.table());
  }
  for (const FailureAccount& account : accounts_of(report)) out += account.text();
  if (report.run.interrupted) out += "Interrupted.\n";
  return text(out, report.run.passed, " passed, ", report.failure ? 1 : 0, " failed\n");
}

std::string report_json(const StressReport& report) {
  Json json = report.run.json(accounts_of(report));
  json.set("steps", report.coverage.steps()).set("coverage", report.coverage.json());
  return json.text() + '\n';
}

std::string report_junit(const StressReport& report) {
  std::vector<FailureAccount> accounts = accounts_of(report);
  // The file may be gone by the time that anyone reads the report.
  if (report.failure && !report.failure->file.empty()) {
    accounts[0].lines.push_back(report.failure->line);
  }
  return report.run.junit("funcol stress", "funcol.stress", "programs", accounts);
}

}  // namespace funcol::tools
