#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "faults/board.h"
#include "faults/observation.h"
#include "faults/trial.h"
#include "faults/workspace.h"

namespace funcol::tools::faults {

using ProcessBody = absl::FunctionRef<void(int process, Board& board)>;

// Forks a process for each rank, or one for ranks that are threads, and watches them run `body`. It
// ends a victim's stall when that is due, and kills what still runs after `limit`. The caller must
// have a single thread. An error means that the trial could not be run.
absl::StatusOr<Observation> supervise(const Trial& trial, Workspace& workspace,
                                      absl::Duration limit, ProcessBody body);

}  // namespace funcol::tools::faults
