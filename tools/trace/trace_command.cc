#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>
#include <memory>
#include <optional>

#include "base/status.h"
#include "common/command.h"
#include "common/output.h"
#include "diagnostics/record_folder.h"
#include "trace/live_records.h"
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
  bool live = false;
  std::optional<pid_t> pid;
  std::string save;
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

int print_verdict(const absl::StatusOr<History>& history, const TraceFlags& flags) {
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

int trace_running_jobs(const TraceFlags& flags) {
  const auto histories = load_live_histories({flags.pid, flags.world, flags.save});
  if (!histories.ok()) return refuse_trace(histories.status());
  if (histories->size() > 1 && !flags.timeline.empty()) {
    return refuse_trace(detail::invalid("--perfetto takes one world, and ", histories->size(),
                                        " are running; choose with --world"));
  }
  int worst = kExitGood;
  for (const absl::StatusOr<History>& history : *histories) {
    if (!flags.json && &history != &histories->front()) std::cout << '\n';
    worst = std::max(worst, print_verdict(history, flags));
  }
  return worst;
}

int run_trace(TraceFlags flags) {
  if (flags.live || flags.pid) return trace_running_jobs(flags);
  if (!flags.save.empty()) return refuse_trace(detail::invalid("--save needs --live or --pid"));
  const std::string chosen = detail::chosen_record_folder().value_or("");
  if (flags.paths.empty()) {
    flags.paths = {chosen.empty() ? detail::temporary_record_folder() : chosen};
    if (std::error_code error; !std::filesystem::exists(flags.paths[0], error) && !error) {
      return refuse_trace(absl::NotFoundError(detail::text(
          "there are no flight records in ", flags.paths[0], "; for a running job, use --live")));
    }
  }
  return print_verdict(load_history(flags.paths, flags.world), flags);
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
  parser->add_flag("--live", flags->live, "Examine this user's running jobs on this host")
      ->excludes("paths");
  parser->add_option("--pid", flags->pid, "Examine the running job of this rank or launcher")
      ->type_name("PID")
      ->check(CLI::Range(1, std::numeric_limits<pid_t>::max()).description(""))
      ->excludes("paths", "--live");
  parser->add_option("--save", flags->save, "Also keep the running ranks' records in this folder")
      ->type_name("DIR")
      ->check(not_empty);
  parser->add_option("--world", flags->world, "The start of a world's id; by default the newest")
      ->type_name("ID")
      ->check(not_empty);
  parser->add_flag("--json", flags->json, "Print one JSON object in place of the text");
  parser->add_option("--perfetto", flags->timeline, "Also write a timeline for ui.perfetto.dev")
      ->type_name("FILE")
      ->check(not_empty);
  parser->footer(R"(Ranks write their records when a group fails or their job is stopped: to
FUNCOL_TRACE_DIR, or else under $TMPDIR/funcol-traces-UID. --live and --pid ask running ranks instead.
Files that are missing, cut off or damaged are named, and the rest used.
Limits: 64 MiB a file, 1 MiB a line, 32 levels of nesting, 65,536 ranks, 4 levels of subfolders.

Examples:
  funcol trace
  FUNCOL_TRACE_DIR=traces funcol run -n 4 -- ./train || funcol trace traces
  funcol trace --live
  funcol trace --pid 4711 --save traces
  funcol trace traces --world 3f9c --json
  funcol trace traces --perfetto timeline.json

Exit status: 0 nothing is wrong, 1 a divergence or failure, 2 bad usage or nothing readable.)");
  return {parser, [flags] { return flight::run_trace(*flags); }};
}

}  // namespace funcol::tools
