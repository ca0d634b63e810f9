#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>

#include "funcol/mesh/device_mesh.h"

namespace funcol::detail {

struct MeshAccess {
  // As DeviceMesh::group, for distinct dims in range. With none, this rank is alone in the group.
  static absl::StatusOr<ProcessGroup> group_along(const DeviceMesh& mesh,
                                                  absl::Span<const int> dims);
  static const ProcessGroup& parent(const DeviceMesh& mesh);
  // As GroupCache::call_count, for the mesh's ranks.
  static std::atomic<uint64_t>& call_count(const DeviceMesh& mesh);
};

}  // namespace funcol::detail
