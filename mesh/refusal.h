#pragma once

#include <absl/status/status.h>

#include "funcol/mesh/device_mesh.h"
#include "runtime/operation.h"

namespace funcol::detail {

// Other ranks may have a plan, and be waiting in any group of the mesh. So the refusal takes a
// place in each, where it matches theirs or else shows the disagreement. Gives `error`.
absl::Status refuse_throughout(const DeviceMesh& mesh, const Call& call, const absl::Status& error);

}  // namespace funcol::detail
