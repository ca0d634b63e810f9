// The time that one rank of a large mesh spends planning, and on a dry run. No ranks are started.
#pragma once

#include <absl/status/statusor.h>

#include "bench/report.h"

namespace funcol::tools::bench {

// Refuses a number of ranks that does not fill the mesh.
absl::Status check_planning_ranks(int ranks);
absl::StatusOr<Report> run_planning(int ranks);

}  // namespace funcol::tools::bench
