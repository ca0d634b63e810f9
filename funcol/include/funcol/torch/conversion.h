// Tensors to and from libtorch. Unlike funcol/torch.h, this file leaves out autograd's headers. Any
// thread may call its functions, which throw Error for a tensor that the other side cannot hold.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/dlpack.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "funcol/dlpack.h"
#include "funcol/tensor.h"

// Not funcol::torch, which would make `torch` ambiguous after `using namespace funcol`.
namespace funcol::libtorch {

// What the adapter throws for one of funcol's errors.
class Error : public std::runtime_error {
 public:
  explicit Error(absl::Status status)
      : std::runtime_error(absl::StatusCodeToString(status.code()) + ": " +
                           std::string(status.message())),
        status_(std::move(status)) {}

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// Torch's current stream on `device`; the default Stream for the host.
inline Stream current_stream(c10::Device device) {
  if (!device.is_cuda()) return {};
  return Stream(c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle());
}

namespace detail {

// Torch knows C++'s own types. Any other element type needs a line here, or fails to compile.
template <class T>
inline constexpr c10::ScalarType kScalarTypeOf = c10::CppTypeToScalarType<T>::value;
template <>
inline constexpr c10::ScalarType kScalarTypeOf<Float16> = c10::kHalf;
template <>
inline constexpr c10::ScalarType kScalarTypeOf<BFloat16> = c10::kBFloat16;
template <>
inline constexpr c10::ScalarType kScalarTypeOf<Float8E4M3> = c10::kFloat8_e4m3fn;
template <>
inline constexpr c10::ScalarType kScalarTypeOf<Float8E5M2> = c10::kFloat8_e5m2;
template <class Real>
inline constexpr c10::ScalarType kScalarTypeOf<funcol::detail::Complex<Real>> =
    kScalarTypeOf<c10::complex<Real>>;

#define FUNCOL_ROW(enumerator, Type, kind, name) {DType::enumerator, kScalarTypeOf<Type>},
inline constexpr std::pair<DType, c10::ScalarType> kScalarTypes[] = {
    FUNCOL_DTYPE_TABLE(FUNCOL_ROW)};
#undef FUNCOL_ROW

template <class T>
T value_or_throw(absl::StatusOr<T> outcome) {
  if (!outcome.ok()) throw Error(std::move(outcome).status());
  return *std::move(outcome);
}

template <class... Parts>
absl::Status refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(c10::str(parts...));
}

inline c10::TensorOptions options_of(const Tensor& tensor) {
  const Device device = tensor.device();
  const c10::TensorOptions options(
      device.is_cpu() ? c10::Device(c10::kCPU)
                      : c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(device.index())));
  for (const auto& [dtype, scalar_type] : kScalarTypes) {
    if (dtype == tensor.dtype()) return options.dtype(scalar_type);
  }
  throw Error(refusal("torch has no dtype for ", to_string(tensor.dtype())));
}

inline absl::StatusOr<DType> dtype_of(const at::Tensor& tensor) {
  for (const auto& [dtype, scalar_type] : kScalarTypes) {
    if (scalar_type == tensor.scalar_type()) return dtype;
  }
  return refusal("funcol has no dtype for torch's ", tensor.scalar_type());
}

// Whether torch would record an operator on `tensor` now, for a backward or a forward-mode pass.
inline bool is_differentiated(const at::Tensor& tensor) {
  return tensor.defined() && ((tensor.requires_grad() && c10::GradMode::is_enabled()) ||
                              tensor._fw_grad(/*level=*/0).defined());
}

inline absl::StatusOr<Tensor> borrow(const at::Tensor& given) {
  if (!given.defined()) return refusal("the torch tensor is undefined");
  if (!given.is_cpu() && !given.is_cuda()) {
    return refusal("the torch tensor is on ", given.device(), ", not on the host or on CUDA");
  }
  if (given.layout() != c10::kStrided || given.is_nested() || !given.has_storage()) {
    return refusal("the torch tensor is not dense: it is sparse or nested, or has no storage");
  }
  const absl::StatusOr<DType> dtype = dtype_of(given);
  if (!dtype.ok()) return dtype.status();
  // The memory of a zero tensor, or of one lazily negated or conjugated, does not hold its values.
  const bool lazy = given.is_neg() || given.is_conj() || given._is_zerotensor();
  const at::Tensor plain = lazy ? given.clone() : given;
  absl::StatusOr<Tensor> tensor = Tensor::from_blob(
      plain.const_data_ptr(), Dims(plain.sizes().data(), plain.sizes().size()), *dtype,
      {.strides = plain.strides().vec(),
       .device = plain.is_cpu() ? Device::cpu() : Device::cuda(plain.device().index()),
       // Holds the storage and not the tensor, which would keep its autograd graph.
       .deleter = [storage = plain.storage()] {}});
  if (tensor.ok()) tensor->use_on(current_stream(plain.device()));
  return tensor;
}

}  // namespace detail

// Borrows the tensor's memory, as Tensor::from_blob does, and keeps it alive. Do not write or
// resize it until the calls that were given it have finished. Autograd cannot follow, so a tensor
// whose gradient would be cut is refused: use funcol/torch.h for it, or pass `tensor.detach()`.
inline Tensor from_torch(const at::Tensor& tensor) {
  if (detail::is_differentiated(tensor)) {
    throw Error(detail::refusal(
        "from_torch would cut this tensor's gradient; use the autograd functions of "
        "funcol/torch.h, or pass tensor.detach()"));
  }
  return detail::value_or_throw(detail::borrow(tensor));
}

// A row-major tensor that torch may write, for use on its current stream. As with
// to_dlpack_writable, move the tensor in, or it is copied.
inline at::Tensor to_torch(Tensor tensor) {
  const c10::TensorOptions options = detail::options_of(tensor);
  const std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
  const Stream stream = current_stream(options.device());
  DLManagedTensor* managed =
      detail::value_or_throw(to_dlpack_unversioned(std::move(tensor), stream));
  if (managed->dl_tensor.data == nullptr) {
    managed->deleter(managed);
    return at::empty(shape, options);
  }
  return at::for_blob(managed->dl_tensor.data, shape)
      .context(managed,
               [](void* context) {
                 auto* owned = static_cast<DLManagedTensor*>(context);
                 owned->deleter(owned);
               })
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

}  // namespace funcol::libtorch
