#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "faults/trial.h"
#include "stress/stress.h"

namespace funcol::tools::faults {

struct FaultOptions {
  std::vector<FaultKind> kinds = {};
  // If set, only this trial runs.
  std::optional<int64_t> trial = {};
  // If unset, a short timeout that suits the backend.
  std::optional<absl::Duration> timeout = {};
  // How many ranks each host has. If empty, the ranks run in this process's network namespace.
  std::vector<int> hosts = {};
  // How many trials run at once.
  int jobs = 1;
};

// Runs the trials, reports, and returns the exit status. This process must have a single thread.
int run_fault_trials(const StressOptions& stress, const FaultOptions& options);

}  // namespace funcol::tools::faults
