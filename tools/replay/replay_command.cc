#include <memory>

#include "common/command.h"
#include "replay/replay.h"
#include "workload/job/job_flags.h"

namespace funcol::tools {

Command add_replay_command(CLI::App& app) {
  const auto options = std::make_shared<ReplayOptions>();
  const auto job_options = std::make_shared<JobOptions>();
  CLI::App* parser = app.add_subcommand("replay", "Run recorded cases on real ranks.");
  parser->add_option("files", options->files, "Case files, one JSON object a line; - for stdin")
      ->type_name("FILE");
  parser->add_flag("--json", options->json, "Print one JSON object in place of the text");
  add_job_flags(*parser, *job_options);
  parser->footer(R"(It starts as many ranks as each case needs. Under a launcher it joins that job.
Limits: 256 MiB a file, 16 MiB a line, 32 levels of nesting, 256 ranks.
At 100 broken lines it stops reading, and runs no case.

Examples:
  funcol replay funcol-seed-7-case-112.jsonl
  grep all_reduce cases.jsonl | funcol replay --json -
  funcol run -n 8 -- funcol replay cases.jsonl

Exit status: 0 all passed, 1 a case failed or a line is broken, 2 bad usage.
After SIGINT or SIGTERM it still reports, and exits with 1 or 128 plus the signal's number.)");
  return {parser, [options, job_options] {
            if (options->files.empty() && job_options->driver_socket < 0) {
              return complain(absl::InvalidArgumentError("replay needs at least one case file"),
                              kExitBadUsage);
            }
            return with_job(*job_options, [&](Job& job) { return replay(*options, job); });
          }};
}

}  // namespace funcol::tools
