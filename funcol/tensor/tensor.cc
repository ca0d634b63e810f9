// Making a tensor, and reaching its elements.
#include "funcol/tensor.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/checks.h"
#include "base/lists.h"
#include "base/status.h"
#include "memory/device_memory.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace {

using detail::invalid;
using detail::Memory;
using detail::state_of;
using detail::with_wrapper;

absl::Status check_on_host(const Tensor& tensor, DType wanted) {
  FUNCOL_RETURN_IF_ERROR(check_has_data(state_of(tensor)));
  if (!tensor.device().is_cpu()) {
    return invalid("the tensor is on ", tensor.device(), ", not on the host");
  }
  if (tensor.dtype() == wanted) return absl::OkStatus();
  return invalid("the tensor is ", tensor.dtype(), ", not ", wanted);
}

absl::Status check_strides(Dims shape, Dims strides, DType dtype) {
  if (strides.size() != shape.size()) {
    return invalid("the strides ", detail::bracketed(strides), " do not fit the shape ",
                   detail::bracketed(shape));
  }
  long double reach = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1) reach += std::abs(static_cast<long double>(strides[dim])) * shape[dim];
  }
  if (reach * element_size(dtype) < 0x1p62L) return absl::OkStatus();
  return invalid("the strides ", detail::bracketed(strides), " overflow 64 bits");
}

absl::StatusOr<Tensor> copy_as(const Tensor& tensor, DType dtype) {
  const detail::TensorState& state = state_of(tensor);
  if (tensor.is_meta())
    return with_wrapper(Tensor::meta(state.shape, dtype, state.device), state.wrapper);
  FUNCOL_RETURN_IF_ERROR(check_has_data(state));
  const TensorOptions options = {state.device, state.memory->current_stream(),
                                 state.memory->allocator()};
  FUNCOL_ASSIGN_OR_RETURN(Tensor copy,
                          with_wrapper(Tensor::empty(state.shape, dtype, options), state.wrapper));
  detail::View view = whole_view(state);
  view.convert({state.dtype, dtype});
  FUNCOL_RETURN_IF_ERROR(pack_into(view, state_of(copy), 0));
  return copy;
}

// Leaves `tensor` contiguous, and the only holder of its storage.
absl::Status make_exclusive(Tensor& tensor) {
  const detail::TensorState& state = state_of(tensor);
  FUNCOL_RETURN_IF_ERROR(check_writable(state));
  if (!is_sole_holder(state) || !state.contiguous) {
    FUNCOL_ASSIGN_OR_RETURN(tensor, tensor.clone());
    return absl::OkStatus();
  }
  FUNCOL_RETURN_IF_ERROR(state.memory->prepare_to_write());
  state.trace_mark.store(0, std::memory_order_relaxed);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> Tensor::empty(Dims shape, DType dtype, const TensorOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, meta(shape, dtype, options.device));
  FUNCOL_ASSIGN_OR_RETURN(
      detail::Ref<Memory> memory,
      detail::allocate_memory(tensor.nbytes(), options.device, options.stream, options.allocator));
  std::byte* data = memory->data();
  detail::attach_storage(tensor, std::move(memory), data);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::zeros(Dims shape, DType dtype, const TensorOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, empty(shape, dtype, options));
  if (tensor.state_->memory->on_device()) {
    FUNCOL_RETURN_IF_ERROR(detail::zero_on_device(*tensor.state_->memory, tensor.nbytes()));
  } else {
    std::memset(tensor.state_->data, 0, tensor.nbytes());
  }
  return tensor;
}

absl::StatusOr<Tensor> Tensor::copy_of(const void* values, int64_t count, Dims shape, DType dtype) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, empty(shape, dtype));
  if (count != tensor.numel()) {
    return invalid(count, " values do not fit the shape ", detail::bracketed(shape));
  }
  if (count > 0) std::memcpy(tensor.state_->data, values, tensor.nbytes());
  return tensor;
}

absl::StatusOr<Tensor> Tensor::from_bytes(absl::Span<const std::byte> bytes, Dims shape,
                                          DType dtype) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor like, meta(shape, dtype));
  if (std::ssize(bytes) != like.nbytes()) {
    return invalid(detail::describe(dtype, shape), " takes ", like.nbytes(), " bytes, not ",
                   bytes.size());
  }
  if (dtype == DType::kBool) {
    const auto* bad = std::ranges::find_if(bytes, [](std::byte b) { return b > std::byte{1}; });
    if (bad != bytes.end()) {
      return invalid("byte ", bad - bytes.begin(), " is ", std::to_integer<int>(*bad),
                     ", but a bool is 0 or 1");
    }
  }
  return copy_of(bytes.data(), like.numel(), shape, dtype);
}

absl::StatusOr<Tensor> Tensor::from_blob(const void* data, Dims shape, DType dtype,
                                         BlobOptions options) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, meta(shape, dtype, options.device));
  if (tensor.numel() > 0) FUNCOL_RETURN_IF_ERROR(detail::check_pointer(data, dtype));
  if (!options.strides.empty()) {
    FUNCOL_RETURN_IF_ERROR(check_strides(shape, options.strides, dtype));
    detail::set_strides(tensor, options.strides);
  }
  detail::Ref<Memory> memory =
      options.device.is_cpu()
          ? detail::borrow_memory(data, std::move(options.deleter))
          : detail::borrow_on_device(data, options.device, std::move(options.deleter));
  std::byte* first = memory->data();
  detail::attach_storage(tensor, std::move(memory), first);
  return tensor;
}

absl::StatusOr<Tensor> Tensor::meta(Dims shape, DType dtype, Device device) {
  using namespace detail;
  FUNCOL_RETURN_IF_ERROR(check_dtype(dtype));
  if (shape.size() > kMaxDims) {
    return invalid("a tensor has at most ", kMaxDims, " dims, not ", shape.size());
  }
  // Empty dims count as 1 here, so that no stride overflows either.
  int64_t span = element_size(dtype);
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] < 0) return invalid("the shape ", bracketed(shape), " has a negative length");
    if (__builtin_mul_overflow(span, std::max<int64_t>(shape[dim], 1), &span)) {
      return invalid("the size of ", describe(dtype, shape), " overflows 64 bits");
    }
  }
  TensorState like;
  like.dtype = dtype;
  like.device = device;
  like.shape.assign(shape.begin(), shape.end());
  return dense_like(like);
}

Dims Tensor::shape() const { return state_of(*this).shape; }
Dims Tensor::strides() const { return state_of(*this).strides; }
int Tensor::ndim() const { return state_of(*this).ndim(); }
int64_t Tensor::numel() const { return state_of(*this).numel; }
int64_t Tensor::nbytes() const { return state_of(*this).nbytes(); }
DType Tensor::dtype() const { return state_of(*this).dtype; }
Device Tensor::device() const { return state_of(*this).device; }
bool Tensor::is_meta() const { return !state_of(*this).memory; }
bool Tensor::is_contiguous() const { return state_of(*this).contiguous; }
const void* Tensor::data() const { return state_of(*this).data; }

const std::shared_ptr<const Wrapper>& Tensor::wrapper() const { return state_of(*this).wrapper; }

bool Tensor::is_borrowed() const {
  return !is_meta() && state_->memory->kind() == Memory::Kind::kBorrowed;
}

absl::StatusOr<absl::Span<const std::byte>> Tensor::bytes() const& {
  FUNCOL_RETURN_IF_ERROR(check_readable(dtype()));
  return absl::Span<const std::byte>(state_->data, nbytes());
}

absl::StatusOr<absl::Span<std::byte>> Tensor::mutable_bytes() & {
  FUNCOL_RETURN_IF_ERROR(make_host_writable(dtype()));
  return absl::Span<std::byte>(state_->data, nbytes());
}

absl::StatusOr<void*> Tensor::mutable_data() & {
  FUNCOL_RETURN_IF_ERROR(make_exclusive(*this));
  state_->memory->expose();
  return state_->data;
}

absl::Status Tensor::write_as(DType wanted,
                              absl::FunctionRef<absl::Status(absl::Span<std::byte>)> function) {
  FUNCOL_RETURN_IF_ERROR(check_on_host(*this, wanted));
  FUNCOL_RETURN_IF_ERROR(make_exclusive(*this));
  // Held here too, since `function` may assign to this tensor.
  const detail::Ref<Memory> memory = state_->memory;
  memory->begin_writing();
  const absl::Cleanup end = [&] { memory->end_writing(); };
  return function(absl::Span<std::byte>(state_->data, nbytes()));
}

absl::StatusOr<Tensor> Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  return clone();
}

absl::StatusOr<Tensor> Tensor::clone() const { return copy_as(*this, dtype()); }

absl::StatusOr<Tensor> Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  FUNCOL_RETURN_IF_ERROR(detail::check_cast(this->dtype(), dtype));
  return copy_as(*this, dtype);
}

absl::StatusOr<Tensor> Tensor::to(Device device, Stream stream) const {
  if (device == this->device()) return *this;
  if (is_meta()) return with_wrapper(meta(shape(), dtype(), device), wrapper());
  FUNCOL_RETURN_IF_ERROR(check_has_data(*state_));
  const bool between_gpus = !device.is_cpu() && !this->device().is_cpu();
  FUNCOL_ASSIGN_OR_RETURN(const Tensor source, between_gpus ? to(Device::cpu()) : contiguous());
  FUNCOL_ASSIGN_OR_RETURN(Tensor copy,
                          with_wrapper(empty(shape(), dtype(), {device, stream}), wrapper()));
  if (numel() == 0) return copy;
  FUNCOL_RETURN_IF_ERROR(
      device.is_cpu()
          ? detail::copy_to_host(whole_view(*source.state_), copy.state_->data)
          : detail::copy_to_device(source.state_->data, *copy.state_->memory, nbytes()));
  return copy;
}

void Tensor::use_on(Stream stream) const {
  if (!is_meta()) state_->memory->use_on(stream);
}

absl::Status Tensor::check_readable(DType wanted) const {
  const detail::TensorState& state = state_of(*this);
  if (state.dtype == wanted && state.contiguous && state.device.is_cpu() && has_data(state))
      [[likely]] {
    return absl::OkStatus();
  }
  FUNCOL_RETURN_IF_ERROR(check_on_host(*this, wanted));
  return invalid("the tensor is not contiguous; call contiguous() or to_vector()");
}

absl::Status Tensor::make_host_writable(DType wanted) {
  FUNCOL_RETURN_IF_ERROR(check_on_host(*this, wanted));
  return mutable_data().status();
}

}  // namespace funcol
