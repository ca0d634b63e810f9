// What the reports of `funcol stress` have in common, with and without --faults.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/json.h"
#include "common/platform.h"
#include "stress/stress.h"

namespace funcol::tools {

// A failed case or trial, in the forms that the reports need.
struct FailureAccount {
  std::string id;
  // Such as "wrong_result".
  std::string kind;
  std::string message;
  // The account for people. Any bytes may be in the lines and in `message`.
  std::vector<std::string> lines;
  Json json;

  std::string text() const;
};

struct RunSummary {
  // Picks the seed, and empties the JUnit file, so that a long run does not end with nowhere to
  // report, or leave an old report.
  static absl::StatusOr<RunSummary> begin(const StressOptions& options, int ranks);

  Json json() const;
  // The report's line about `cases_without_saves`.
  std::string saves_left_out() const;
  // Writes the JUnit file, if the options ask for one, and returns the exit status. `status` is an
  // error that cut the run short. One test case stands for all that passed, of which there may be
  // millions. `passes` names them, such as "programs".
  int finish(const StressOptions& options, const char* suite, const char* class_name,
             const char* passes, absl::Status status = absl::OkStatus()) const;

  uint64_t seed = 0;
  int ranks = 0;
  bool threads = false;
  // Unset if the ranks did not start.
  std::optional<Platform> platform = {};
  int64_t passed = 0;
  std::vector<FailureAccount> failures = {};
  absl::Duration elapsed = {};
  bool interrupted = false;
  // The cases that ran without their save_and_load steps, and why.
  int64_t cases_without_saves = 0;
  std::string no_saves_cause = {};
};

// Rewrites a line on standard error in place, if that is a terminal. An empty `line` clears it.
void show_progress(const std::string& line);

}  // namespace funcol::tools
