#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "faults/observation.h"
#include "faults/shared_state.h"
#include "faults/trial.h"
#include "faults/workspace.h"

namespace funcol::tools::faults {

using ProcessBody = absl::FunctionRef<void(int process, SharedState& shared)>;

// Has a Supervisor run `body` in a process for each rank, or in one process for ranks that are
// threads. It ends a victim's stall when that is due, and kills what still runs after `limit`. The
// caller must have a single thread. An error means that the trial could not be run.
absl::StatusOr<Observation> watch_trial(const Trial& trial, Workspace& workspace,
                                        absl::Duration limit, ProcessBody body);

}  // namespace funcol::tools::faults
