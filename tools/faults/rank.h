#pragma once

#include <string_view>

#include "faults/observation.h"
#include "faults/trial.h"
#include "faults/workspace.h"

namespace funcol::tools::faults {

// Runs the trial's program on fresh ranks, under watch_trial.
absl::StatusOr<Observation> run_trial(const Trial& trial, std::string_view backend,
                                      Workspace& workspace, absl::Duration limit);

}  // namespace funcol::tools::faults
