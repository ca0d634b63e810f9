#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "faults/trial.h"
#include "stress/stress.h"
#include "workload/job/job.h"

namespace funcol::tools::faults {

struct FaultOptions {
  std::vector<FaultKind> kinds = {};
  // If set, only this trial runs.
  std::optional<int64_t> trial = {};
  // If unset, a short timeout that suits the backend.
  std::optional<absl::Duration> timeout = {};
};

// Reads "kill,stall,mismatch", or some of those words. Their order makes no difference.
absl::StatusOr<std::vector<FaultKind>> parse_fault_kinds(const std::string& words);

// Runs the trials, reports, and returns the exit status. This process must have a single thread.
int run_fault_trials(const StressOptions& stress, const JobOptions& job,
                     const FaultOptions& options);

}  // namespace funcol::tools::faults
