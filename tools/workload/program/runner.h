#pragma once

#include <absl/status/status.h>

#include "funcol/mesh/device_mesh.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// Runs this rank's side of a program, on a mesh that matches the program's, and checks it against
// the reference. The error is about the earliest step that went wrong here, and is kDataLoss for a
// wrong result.
absl::Status run_program(const DeviceMesh& mesh, int rank, const Plan& plan);

}  // namespace funcol::tools
