// Writing one tensor into a box of another.
#include <algorithm>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/tensor.h"
#include "kernels/copy.h"
#include "memory/device_memory.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace detail {
namespace {

absl::Status check_copy(const TensorState& source, const TensorState& target, Dims offset) {
  const auto refusal = [&](const auto&... why) {
    return invalid("cannot copy ", describe(source), " into ", describe(target),
                   offset.empty() ? "" : text(" at ", bracketed(offset)), ": ", why...);
  };
  if (source.dtype != target.dtype) return refusal("the dtypes differ; convert it with to()");
  if (source.device != target.device) return refusal("the devices differ; move it with to()");
  if (source.ndim() != target.ndim()) return refusal("the numbers of dims differ");
  if (!offset.empty() && offset.size() != target.shape.size()) {
    return refusal("the offset needs an index for each dim");
  }
  for (int dim = 0; dim < target.ndim(); ++dim) {
    const int64_t start = offset.empty() ? 0 : offset[dim];
    if (start < 0 || start > target.shape[dim] - source.shape[dim]) {
      return refusal("it does not fit along dim ", dim);
    }
  }
  return check_has_data(source);
}

// Each replay of a graph would copy the old storage again, over whatever was written since.
absl::Status check_not_capturing(const TensorState& target, Stream stream) {
  if (target.device.is_cpu()) return absl::OkStatus();
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, is_capturing(target.device, stream));
  if (!capturing) return absl::OkStatus();
  return invalid("a graph cannot capture a write to a part of ", describe(target),
                 " while its storage is shared; drop its copies and views first");
}

// Whether elements share an address. Of the views of funcol's own storage, only `expand` does that.
bool is_expanded(const TensorState& tensor) {
  return std::ranges::find(tensor.strides, 0) != tensor.strides.end();
}

// `source` has elements, and nothing else holds the storage of `target`.
absl::Status copy_into_box(const TensorState& source, const TensorState& target, Dims offset,
                           Stream stream) {
  const int64_t element = element_size(target.dtype);
  View box = View::contiguous(target.data, element);
  box.memory = target.memory.get();
  for (int dim = target.ndim() - 1; dim >= 0; --dim) {
    box.repeat(source.shape[dim], target.strides[dim] * element);
    if (!offset.empty()) box.offset += offset[dim] * target.strides[dim] * element;
  }
  const View from = whole_view(source);
  if (!target.device.is_cpu()) return copy_on_device(from, box, stream);
  box.memory->begin_writing();
  copy(Piece::of(from), Piece::of(box), 0, box.bytes);
  box.memory->end_writing();
  return absl::OkStatus();
}

}  // namespace
}  // namespace detail

absl::Status Tensor::copy_from(const Tensor& source, Dims offset, Stream stream) & {
  const detail::TensorState& from = detail::state_of(source);
  const detail::TensorState& old = detail::state_of(*this);
  FUNCOL_RETURN_IF_ERROR(detail::check_copy(from, old, offset));
  const absl::Status writable = detail::check_writable(old);
  // The result of a failed call takes a whole new value, as from a checkpoint, in new storage.
  const bool replaces = from.numel == old.numel && !is_meta() && !is_borrowed();
  if (!writable.ok() && !replaces) return writable;
  if (from.numel == 0) return absl::OkStatus();
  if (writable.ok() && &source != this && is_sole_holder(old) && !detail::is_expanded(old)) {
    old.trace_mark.store(0, std::memory_order_relaxed);
    return detail::copy_into_box(from, old, offset, stream);
  }
  FUNCOL_ASSIGN_OR_RETURN(
      Tensor fresh,
      detail::with_wrapper(
          empty(old.shape, old.dtype, {old.device, stream, old.memory->allocator()}), old.wrapper));
  if (from.numel < old.numel) {
    FUNCOL_RETURN_IF_ERROR(detail::check_not_capturing(old, stream));
    FUNCOL_RETURN_IF_ERROR(detail::copy_into_box(old, *fresh.state_, {}, stream));
  }
  FUNCOL_RETURN_IF_ERROR(detail::copy_into_box(from, *fresh.state_, offset, stream));
  *this = std::move(fresh);
  return absl::OkStatus();
}

}  // namespace funcol
