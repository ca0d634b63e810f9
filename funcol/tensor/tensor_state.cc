#include "tensor/tensor_state.h"

#include <algorithm>

#include "base/lists.h"
#include "base/status.h"
#include "funcol/detail/derived_result.h"
#include "funcol/wrapper.h"
#include "kernels/copy.h"
#include "memory/device_memory.h"
#include "runtime/device_queue.h"

namespace funcol::detail {

void retain(TensorState* state) { state->shares.fetch_add(1, std::memory_order_relaxed); }

void release(TensorState* state) {
  if (Memory::drop_reference(state->shares)) delete state;
}

const TensorState& TensorAccess::default_state() {
  static const auto* const state = [] {
    auto* made = new TensorState;
    made->shape = {0};
    made->strides = {1};
    return made;
  }();
  return *state;
}

[[gnu::flatten]] Tensor dense_like(const TensorState& tensor, int dim, int64_t length) {
  Tensor dense = TensorAccess::make(new TensorState(&tensor));
  TensorState& state = TensorAccess::mutable_state(dense);
  const absl::Span<int64_t> shape = absl::MakeSpan(state.shape);
  int64_t* strides = state.strides.data();
  if (dim >= 0) shape[dim] = length;
  int64_t numel = 1;
  int64_t stride = 1;
  for (size_t inner = shape.size(); inner-- > 0;) {
    strides[inner] = stride;
    stride *= std::max<int64_t>(shape[inner], 1);
    numel *= shape[inner];
  }
  state.numel = numel;
  return dense;
}

Tensor meta_like(const TensorState& tensor) {
  Tensor meta = dense_like(tensor);
  attach_wrapper(meta, tensor.wrapper);
  return meta;
}

void set_dense_layout(Tensor& tensor, const TensorState& like) {
  TensorState& state = TensorAccess::mutable_state(tensor);
  state.dtype = like.dtype;
  state.device = like.device;
  state.numel = like.numel;
  state.shape = like.shape;
  state.strides = like.strides;
}

absl::StatusOr<Tensor> with_wrapper(absl::StatusOr<Tensor> made,
                                    const std::shared_ptr<const Wrapper>& wrapper) {
  if (made.ok()) attach_wrapper(*made, wrapper);
  return made;
}

std::string describe_wrapper(const TensorState& tensor) {
  if (tensor.wrapper == nullptr) return {};
  return text(" wrapped as ", quote_name(tensor.wrapper->describe()));
}

void set_strides(Tensor& tensor, Dims strides) {
  TensorState& state = TensorAccess::mutable_state(tensor);
  for (int dim = 0; dim < state.ndim() && state.numel > 0; ++dim) {
    // The stride of a dim of length 1 is never used, and so is left as it is.
    if (state.shape[dim] == 1 || state.strides[dim] == strides[dim]) continue;
    state.strides[dim] = strides[dim];
    state.contiguous = false;
  }
}

absl::StatusOr<int> normalize_dim(int dim, int count) {
  if (dim >= -count && dim < count) return dim < 0 ? dim + count : dim;
  if (count == 0) return invalid("dim ", dim, " is out of range: a 0-d tensor has no dims");
  return invalid("dim ", dim, " is out of range: it must be from ", -count, " to ", count - 1);
}

absl::Status check_has_data(const TensorState& tensor) {
  if (!has_data(tensor)) return invalid(describe(tensor), " is a meta tensor, and has no data");
  return tensor.device.is_cpu() ? absl::OkStatus() : collect_error_in(*tensor.memory);
}

absl::Status check_writable(const TensorState& tensor) {
  FUNCOL_RETURN_IF_ERROR(check_has_data(tensor));
  if (tensor.memory->kind() != Memory::Kind::kBorrowed) return absl::OkStatus();
  return invalid("the tensor borrows its memory, which funcol never writes; clone() it first");
}

absl::Status derive_result(const Tensor& result, const Tensor& source) {
  if (source.is_meta()) return absl::OkStatus();
  Memory& read = *state_of(source).memory;
  if (!result.is_meta()) note_derived(read, *state_of(result).memory);
  if (read.on_device()) FUNCOL_RETURN_IF_ERROR(keep_if_capturing(read));
  return collect_error_in(read);
}

std::string describe(DType dtype, Dims shape) { return text(dtype, bracketed(shape)); }

View whole_view(const TensorState& tensor) {
  if (!tensor.contiguous) {
    View view = range_view(tensor, 0, 0, tensor.shape[0]);
    view.step = 0;
    return view;
  }
  View view = View::contiguous(tensor.data, tensor.nbytes());
  view.memory = tensor.memory.get();
  return view;
}

View range_view(const TensorState& tensor, int dim, int64_t start, int64_t length) {
  const int64_t element = element_size(tensor.dtype);
  View view = View::contiguous(tensor.data, element);
  view.memory = tensor.memory.get();
  for (int inner = tensor.ndim() - 1; inner >= 0; --inner) {
    view.repeat(inner == dim ? length : tensor.shape[inner], tensor.strides[inner] * element);
  }
  if (view.bytes > 0) {
    view.offset = start * tensor.strides[dim] * element;
    view.step = length * tensor.strides[dim] * element;
  }
  return view;
}

absl::Status pack_into(const View& view, const TensorState& target, int64_t offset) {
  if (target.memory->on_device()) return pack_on_device(view, *target.memory, offset);
  pack(Piece::of(view), 0, view.bytes, target.data + offset);
  return absl::OkStatus();
}

}  // namespace funcol::detail
