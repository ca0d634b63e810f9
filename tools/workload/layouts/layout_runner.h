#pragma once

#include <absl/status/status.h>

#include <string>

#include "funcol/mesh/device_mesh.h"
#include "workload/layouts/layout_program.h"

namespace funcol::tools {

// Runs this rank's side of a layout program, on a mesh that is as the program describes it, and
// checks it against the reference. The error is about the earliest step that went wrong here, and
// is kDataLoss for a wrong result. A program that saves needs a `folder` that all ranks share.
absl::Status run_layout_program(const DeviceMesh& mesh, int rank, const LayoutProgram& program,
                                const std::string& folder);

}  // namespace funcol::tools
