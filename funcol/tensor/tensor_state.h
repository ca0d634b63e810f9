#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/small_blocks.h"
#include "funcol/tensor.h"
#include "kernels/view.h"
#include "memory/memory.h"

namespace funcol::detail {

using DimVector = absl::InlinedVector<int64_t, 4>;

// What the copies of one Tensor share. The state never changes while it has several holders, except
// that a call gives its result storage, and perhaps a shape, before the call's future has them.
struct TensorState : InSmallBlock {
  TensorState() = default;
  // With the dtype, device and shape of `other`. The strides have the right count, but no values
  // yet.
  explicit TensorState(const TensorState* other)
      : dtype(other->dtype), device(other->device), shape(other->shape), strides(other->shape) {}

  int ndim() const { return static_cast<int>(shape.size()); }
  int64_t nbytes() const { return numel * element_size(dtype); }

  // Ordered as Memory's count is.
  std::atomic<uint32_t> shares{1};
  DType dtype = DType::kFloat32;
  bool contiguous = true;
  Device device;
  int64_t numel = 0;
  DimVector shape;
  DimVector strides;
  // Null for a meta tensor.
  Ref<Memory> memory;
  std::byte* data = nullptr;
  std::shared_ptr<const Wrapper> wrapper;
  // Names the tensor's values to traces; 0 until a trace has seen them. Relaxed: it orders nothing.
  mutable std::atomic<uint64_t> trace_mark{0};
};

struct TensorAccess {
  static const TensorState& state(const Tensor& tensor) {
    return tensor.state_ ? *tensor.state_ : default_state();
  }
  // For a tensor that was just made.
  static TensorState& mutable_state(Tensor& tensor) { return *tensor.state_; }
  static Tensor make(TensorState* state) {
    Tensor tensor;
    tensor.state_ = Ref<TensorState>::adopt(state);
    return tensor;
  }

 private:
  static const TensorState& default_state();
};

inline const TensorState& state_of(const Tensor& tensor) { return TensorAccess::state(tensor); }

// A row-major meta tensor with the shape, dtype, device and wrapper of `tensor`.
Tensor meta_like(const TensorState& tensor);

// As `meta_like` with no wrapper, and with `length` along `dim` if given. The size must fit 64
// bits.
Tensor dense_like(const TensorState& tensor, int dim = -1, int64_t length = 0);

// Gives a meta tensor that nothing has read the dtype, device and layout of row-major `like`.
void set_dense_layout(Tensor& tensor, const TensorState& like);

// For a tensor that was just made.
inline void attach_wrapper(Tensor& tensor, const std::shared_ptr<const Wrapper>& wrapper) {
  if (wrapper != nullptr) TensorAccess::mutable_state(tensor).wrapper = wrapper;
}
absl::StatusOr<Tensor> with_wrapper(absl::StatusOr<Tensor> made,
                                    const std::shared_ptr<const Wrapper>& wrapper);

// Empty for a tensor with no wrapper, and otherwise such as ` wrapped as "float8"`.
std::string describe_wrapper(const TensorState& tensor);
inline bool same_wrapper(const TensorState& left, const TensorState& right) {
  return left.wrapper == right.wrapper || describe_wrapper(left) == describe_wrapper(right);
}

inline void attach_storage(Tensor& tensor, Ref<Memory> memory, std::byte* data) {
  TensorState& state = TensorAccess::mutable_state(tensor);
  state.memory = std::move(memory);
  state.data = data;
}

// Replaces the row-major strides of a tensor that was just made.
void set_strides(Tensor& tensor, Dims strides);

// `dim`, counted from the start, among `count` dims.
absl::StatusOr<int> normalize_dim(int dim, int count);

inline bool has_data(const TensorState& tensor) { return static_cast<bool>(tensor.memory); }
absl::Status check_has_data(const TensorState& tensor);
// As `check_has_data`, and refuses borrowed memory.
absl::Status check_writable(const TensorState& tensor);
// Whether one Tensor alone holds the storage, in any process. Acquires the reads of the holders
// that have gone.
inline bool is_sole_holder(const TensorState& tensor) {
  return tensor.shares.load(std::memory_order_acquire) == 1 && tensor.memory->exclusive();
}

// "float32[4, 8]".
std::string describe(DType dtype, Dims shape);
inline std::string describe(const TensorState& tensor) {
  return describe(tensor.dtype, tensor.shape)
      .append(describe_wrapper(tensor))
      .append(tensor.device.is_cpu() ? "" : " on a GPU");
}

View whole_view(const TensorState& tensor);
// The indices [start, start + length) of `dim`. The view's step leads to the next range of that
// length.
View range_view(const TensorState& tensor, int dim, int64_t start, int64_t length);

// Copies the view's stream into a row-major tensor on the same device, from byte `offset` on.
absl::Status pack_into(const View& view, const TensorState& target, int64_t offset);

}  // namespace funcol::detail
