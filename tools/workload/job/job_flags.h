#pragma once

#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <string>

#include "common/command.h"
#include "workload/job/job.h"

namespace funcol::tools {

// Calls `take` with a positive, finite duration.
template <class Take>
CLI::Option* add_duration_flag(CLI::App& parser, const std::string& name, Take take,
                               const std::string& help) {
  const auto read = [name, take](const std::string& words) {
    absl::Duration duration;
    if (!absl::ParseDuration(words, &duration) || duration <= absl::ZeroDuration() ||
        duration == absl::InfiniteDuration()) {
      throw CLI::ValidationError(name, words + " is not a positive time such as 500ms, 30s or 10m");
    }
    take(duration);
  };
  return parser.add_option_function<std::string>(name, read, help)->type_name("TIME");
}

// `options` must outlive `parser`'s parsing.
inline void add_job_flags(CLI::App& parser, JobOptions& options) {
  options.command = parser.get_name();
  parser.add_option("--backend", options.backend, "The backend (default: FUNCOL_BACKEND, or auto)")
      ->type_name("NAME");
  parser.add_flag("--threads", options.threads, kThreadsHelp);
  add_duration_flag(
      parser, "--timeout", [&options](absl::Duration timeout) { options.timeout = timeout; },
      "How long a call may wait for other ranks (default: " +
          absl::FormatDuration(options.timeout) + ")");
  parser
      .add_option("--shared-folder", options.shared_folder,
                  "A folder that all ranks share, for cases that save (default: TMPDIR)")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
  // An empty group hides the flag from the help.
  parser.add_option(kDriverSocketFlag, options.driver_socket)->group("");
}

}  // namespace funcol::tools
