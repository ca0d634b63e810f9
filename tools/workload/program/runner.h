#pragma once

#include <absl/status/status.h>

#include "funcol/mesh/device_mesh.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// Runs this rank's side of a program and checks it against the reference. The error is about the
// earliest step that went wrong here, and is kDataLoss for a wrong result. Every rank of `world`
// calls; the program has a mesh of its own, so a failure leaves `world` usable.
absl::Status run_program(const ProcessGroup& world, const Plan& plan);

// As above, on an existing mesh that matches the program's.
absl::Status run_program(const DeviceMesh& mesh, int rank, const Plan& plan);

}  // namespace funcol::tools
