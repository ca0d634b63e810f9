// What the rest of mesh/ needs of a DeviceMesh and a DTensor beyond their public API.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>
#include <utility>

#include "funcol/mesh/dtensor.h"

namespace funcol::detail {

struct MeshAccess {
  // As DeviceMesh::group, for distinct dims in range. With none, this rank is alone in the group.
  static absl::StatusOr<ProcessGroup> group_along(const DeviceMesh& mesh,
                                                  absl::Span<const int> dims);
  static const ProcessGroup& parent(const DeviceMesh& mesh);
  // As GroupCache::call_count, for the mesh's ranks.
  static std::atomic<uint64_t>& call_count(const DeviceMesh& mesh);
};

struct DTensorAccess {
  // `local` has the shape of this rank's shard.
  static DTensor make(Tensor local, const DeviceMesh& mesh, const Layout& layout) {
    return {std::move(local), mesh, layout};
  }
  // Finishes with `local`, whose shape is known unless it has failed. Even then the future has its
  // layout, so that a call on the future takes its places in the groups' orders.
  static Future<DTensor> when_filled(const Future<Tensor>& local, const DeviceMesh& mesh,
                                     const Layout& layout, DType dtype);

  // The DTensor's local tensor may have no storage yet.
  static const absl::StatusOr<DTensor>& described(const DTensorOperand& operand) {
    return operand.tensor_;
  }
  // For an operand that is no error.
  static Operand local(const DTensorOperand& operand) {
    return operand.source_ ? Operand(*operand.source_) : Operand(operand.tensor_->to_local());
  }
};

}  // namespace funcol::detail
