#pragma once

#include <string_view>

#include "faults/trial.h"
#include "faults/watch.h"
#include "faults/workspace.h"

namespace funcol::tools::faults {

// Starts the trial's program on fresh ranks.
absl::StatusOr<RunningTrial> start_trial(const Trial& trial, std::string_view backend,
                                         Workspace& workspace, absl::Duration limit);

}  // namespace funcol::tools::faults
