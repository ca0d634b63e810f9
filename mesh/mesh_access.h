#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include "funcol/mesh/device_mesh.h"

namespace funcol::detail {

struct MeshAccess {
  // As DeviceMesh::group, for distinct dims in range. With none, this rank is alone in the group.
  static absl::StatusOr<ProcessGroup> group_along(const DeviceMesh& mesh,
                                                  absl::Span<const int> dims);
  static const ProcessGroup& parent(const DeviceMesh& mesh);
};

}  // namespace funcol::detail
