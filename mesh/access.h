// What the rest of mesh/ needs of a DeviceMesh and a DTensor beyond their public API.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/mesh/dtensor.h"
#include "ops/group_cache.h"

namespace funcol::detail {

struct MeshAccess {
  // As DeviceMesh::group, for distinct dims in range. With none, this rank is alone in the group,
  // and need not be in the mesh.
  static absl::StatusOr<ProcessGroup> group_along(const DeviceMesh& mesh,
                                                  absl::Span<const int> dims);
  static GroupCache& cache(const DeviceMesh& mesh);
  static const ProcessGroup& parent(const DeviceMesh& mesh) { return cache(mesh).parent(); }
  // The same for the copies of one mesh, and for no other mesh while they last.
  static const void* identity(const DeviceMesh& mesh) { return mesh.state_.get(); }
  // Empty on a rank that the mesh leaves out.
  static const std::optional<std::vector<int>>& coordinate(const DeviceMesh& mesh);
  // As GroupCache::call_count, for the mesh's ranks.
  static std::atomic<uint64_t>& call_count(const DeviceMesh& mesh);
};

struct DTensorAccess {
  // `local` has the shape of this rank's shard.
  static DTensor make(Tensor local, const DeviceMesh& mesh, const Layout& layout) {
    return {std::move(local), mesh, layout};
  }
  // Becomes a DTensor that has no piece yet. Moving a DTensor copies its mesh and layout, so a long
  // list makes each in place.
  struct Unfilled {
    operator DTensor() const { return make({}, mesh, layout); }

    const DeviceMesh& mesh;
    const Layout& layout;
  };
  // For a rank that the mesh leaves out.
  static DTensor outside(const DeviceMesh& mesh, const Layout& layout, DType dtype, Device device);
  // Finishes with `local`, whose shape is known unless it has failed. Even then the future has its
  // layout, so that a call on the future takes its places in the groups' orders.
  static Future<DTensor> when_filled(const Future<Tensor>& local, const DeviceMesh& mesh,
                                     const Layout& layout, DType dtype);
  // The same for a list, of which `results` has all but the pieces.
  static Future<std::vector<DTensor>> when_filled(const Future<std::vector<Tensor>>& locals,
                                                  std::vector<DTensor> results);

  // The DTensor's local tensor may have no storage yet.
  static const absl::StatusOr<DTensor>& described(const DTensorOperand& operand) {
    return operand.tensor_;
  }
  // For an operand that is no error.
  static Operand local(const DTensorOperand& operand) {
    return operand.source_ ? Operand(*operand.source_) : Operand(operand.tensor_->to_local());
  }

  // The same for a list. `described` is null for a bare error.
  static size_t size(const DTensorOperandList& list) {
    return list.tensors_.size() + list.operands_.size();
  }
  static const DTensor* described(const DTensorOperandList& list, size_t index) {
    if (list.operands_.empty()) return &list.tensors_[index];
    const absl::StatusOr<DTensor>& tensor = list.operands_[index].tensor_;
    return tensor.ok() ? &*tensor : nullptr;
  }
  static absl::Status first_error(const DTensorOperandList& list);
  static OperandList locals(const DTensorOperandList& list);
  // Whether the tensor at `index` is the result of a call, and may still lack its storage.
  static bool is_pending(const DTensorOperandList& list, size_t index) {
    return list.source_ || (!list.operands_.empty() && list.operands_[index].source_);
  }
};

}  // namespace funcol::detail
