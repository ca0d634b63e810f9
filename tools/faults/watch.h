#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <sys/types.h>

#include <memory>

#include "faults/observation.h"
#include "faults/shared_state.h"
#include "faults/trial.h"
#include "faults/workspace.h"

namespace funcol::tools::faults {

using ProcessBody = absl::FunctionRef<void(int process, SharedState& shared)>;

// A trial whose supervisor has been started.
class RunningTrial {
 public:
  // Has a Supervisor run `body` in a process for each rank, or in one process for ranks that are
  // threads. It ends a victim's stall when that is due, and kills what still runs after `limit`.
  // The caller must have a single thread.
  static absl::StatusOr<RunningTrial> start(const Trial& trial, Workspace& workspace,
                                            absl::Duration limit, ProcessBody body);

  // A child of the caller.
  pid_t supervisor() const { return supervisor_; }
  // Call this once the supervisor has ended. An error means that the trial could not be run.
  absl::StatusOr<Observation> observation() const;
  // Waits for the supervisor first.
  absl::StatusOr<Observation> finish() const;

 private:
  struct Unmap {
    void operator()(SharedState* shared) const;
  };

  std::unique_ptr<SharedState, Unmap> shared_;
  pid_t supervisor_ = 0;
  int ranks_ = 0;
  absl::Duration started_;
};

// Starts a RunningTrial, and finishes it.
absl::StatusOr<Observation> watch_trial(const Trial& trial, Workspace& workspace,
                                        absl::Duration limit, ProcessBody body);

}  // namespace funcol::tools::faults
