#include <CLI/CLI.hpp>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

#include "base/status.h"
#include "common/command.h"
#include "common/output.h"
#include "diagnostics/record_folder.h"
#include "trace/record_files.h"
#include "trace/report.h"
#include "trace/timeline.h"

namespace funcol::tools {
namespace flight {
namespace {

struct TraceFlags {
  std::vector<std::string> paths;
  std::string world;
  std::string timeline;
  bool json = false;
};

int refuse_trace(const absl::Status& status) {
  return complain({status.code(), printable(std::string(status.message()))}, kExitBadUsage);
}

absl::Status export_timeline(const History& history, const std::string& path) {
  // With a pattern of the shell after the flag, the first record would be taken for the output.
  std::string first_line;
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored) &&
      std::getline(std::ifstream(path), first_line) && parse_header(first_line).ok()) {
    return detail::invalid("--perfetto would overwrite the flight record ", path);
  }
  std::ofstream file(path);
  if (file) write_timeline(history, file);
  if (file) file.close();
  return file ? absl::OkStatus() : detail::system_error(detail::text("cannot write ", path), errno);
}

int run_trace(TraceFlags flags) {
  const std::string chosen = detail::chosen_record_folder().value_or("");
  if (flags.paths.empty())
    flags.paths = {chosen.empty() ? detail::temporary_record_folder() : chosen};
  const absl::StatusOr<History> history = load_history(flags.paths, flags.world);
  if (!history.ok()) return refuse_trace(history.status());
  const Divergence divergence = find_divergence(*history);
  const auto report = flags.json ? json_report : text_report;
  if (!(std::cout << report(*history, divergence, find_lateness(*history)) << std::flush)) {
    return refuse_trace(detail::system_error("cannot write the verdict", errno));
  }
  if (!flags.timeline.empty()) {
    const absl::Status status = export_timeline(*history, flags.timeline);
    if (!status.ok()) return refuse_trace(status);
  }
  return divergence.finding == Finding::kNone ? kExitGood : kExitCheckFailed;
}

}  // namespace
}  // namespace flight

Command add_trace_command(CLI::App& app) {
  const auto flags = std::make_shared<flight::TraceFlags>();
  const auto not_empty = [](const std::string& value) {
    return std::string(value.empty() ? "it is empty" : "");
  };
  CLI::App* parser =
      app.add_subcommand("trace", "Find where ranks diverged, from their flight records.");
  parser
      ->add_option("paths", flags->paths,
                   "Folders to search, or single files; by default, where the library writes")
      ->type_name("DIR");
  parser->add_option("--world", flags->world, "The start of a world's id; by default the newest")
      ->type_name("ID")
      ->check(not_empty);
  parser->add_flag("--json", flags->json, "Print one JSON object in place of the text");
  parser->add_option("--perfetto", flags->timeline, "Also write a timeline for ui.perfetto.dev")
      ->type_name("FILE")
      ->check(not_empty);
  parser->footer(R"(Ranks write their records when a group fails: to FUNCOL_TRACE_DIR, or else under
$TMPDIR/funcol-traces-UID. Files that are missing, cut off or damaged are named, and the rest used.
Limits: 64 MiB a file, 1 MiB a line, 32 levels of nesting, 65,536 ranks, 4 levels of subfolders.

Examples:
  funcol trace
  FUNCOL_TRACE_DIR=traces funcol run -n 4 -- ./train || funcol trace traces
  funcol trace traces --world 3f9c --json
  funcol trace traces --perfetto timeline.json

Exit status: 0 nothing is wrong, 1 a divergence or failure, 2 bad usage or nothing readable.)");
  return {parser, [flags] { return flight::run_trace(*flags); }};
}

}  // namespace funcol::tools
