#include "funcol/dlpack.h"

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "base/dtype_dispatch.h"
#include "base/status.h"
#include "memory/device_memory.h"
#include "tensor/dlpack_abi.h"
#include "tensor/tensor_state.h"

namespace funcol {
namespace detail::dlpack {
namespace {

uint8_t type_code_of(DType dtype) {
  switch (kind_of(dtype)) {
    case DTypeKind::kBool:
      return kBoolCode;
    case DTypeKind::kUnsigned:
      return kUnsignedCode;
    case DTypeKind::kSigned:
      return kSignedCode;
    case DTypeKind::kFloat:
      return kFloatCode;
    case DTypeKind::kBFloat:
      return kBFloatCode;
    case DTypeKind::kFloat8E4M3:
      return kFloat8E4M3Code;
    case DTypeKind::kFloat8E5M2:
      return kFloat8E5M2Code;
    case DTypeKind::kComplex:
      return kComplexCode;
    case DTypeKind::kInvalid:
      break;
  }
  unchecked_dtype();
}

absl::StatusOr<DType> read_dtype(const Description& given) {
  if (given.lanes != 1) return invalid("its elements have ", given.lanes, " lanes, not 1");
  for (const DType dtype : kAllDTypes) {
    if (type_code_of(dtype) == given.type_code && element_size(dtype) * 8 == given.bits)
      return dtype;
  }
  return invalid("funcol has no dtype for type code ", int{given.type_code}, " with ",
                 int{given.bits}, " bits");
}

absl::StatusOr<Device> read_device(const Description& given) {
  if (given.device_type == kHostDevice) return Device::cpu();
  if (given.device_type != kCudaDevice) {
    return invalid("its device type is ", given.device_type, ", not kDLCPU or kDLCUDA");
  }
  if (given.device_index < 0)
    return invalid("its device id, ", given.device_index, ", is negative");
  return Device::cuda(given.device_index);
}

absl::StatusOr<const void*> read_first_element(const Description& given) {
  // from_blob allows null for an empty tensor only.
  if (given.data == nullptr) return given.data;
  if (given.byte_offset > static_cast<uint64_t>(PTRDIFF_MAX)) {
    return invalid("its byte_offset, ", given.byte_offset, ", overflows");
  }
  return static_cast<const std::byte*>(given.data) + given.byte_offset;
}

template <class Managed>
absl::StatusOr<Tensor> borrow(Managed* managed) {
  if (managed == nullptr) return invalid("it is null");
  const auto* fields = fields_of(managed);
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (fields->major_version != kMajorVersion) {
      return invalid("its major version is ", fields->major_version, ", not ", kMajorVersion);
    }
  }
  const Description& given = fields->tensor;
  if (given.ndim < 0 || given.ndim > kMaxDims) {
    return invalid("its ndim is ", given.ndim, ", not from 0 to ", kMaxDims);
  }
  if (given.ndim > 0 && given.shape == nullptr) return invalid("its shape is null");
  FUNCOL_ASSIGN_OR_RETURN(const DType dtype, read_dtype(given));
  FUNCOL_ASSIGN_OR_RETURN(const void* first, read_first_element(given));
  BlobOptions options;
  FUNCOL_ASSIGN_OR_RETURN(options.device, read_device(given));
  if (given.strides != nullptr) options.strides.assign(given.strides, given.strides + given.ndim);
  if (fields->deleter != nullptr) {
    options.deleter = [managed] { fields_of(managed)->deleter(managed); };
  }
  return Tensor::from_blob(first, Dims(given.shape, given.ndim), dtype, std::move(options));
}

template <class Managed>
absl::StatusOr<Tensor> import_tensor(Managed* managed, Stream stream) {
  absl::StatusOr<Tensor> tensor = borrow(managed);
  if (!tensor.ok()) return with_context(tensor.status(), "cannot import the DLPack tensor");
  tensor->use_on(stream);
  return tensor;
}

// What an export's deleter frees. The dims are copies, since DLPack's pointers are not const.
template <class Fields>
struct Export {
  Fields fields;
  Tensor tensor;
  DimVector shape;
  DimVector strides;
};

// Leaves `tensor` as the only holder of its storage, and returns whether it had to copy.
absl::StatusOr<bool> take_for_writing(Tensor& tensor) {
  const void* before = tensor.data();
  if (tensor.is_borrowed()) {
    FUNCOL_ASSIGN_OR_RETURN(tensor, tensor.clone());
  }
  FUNCOL_ASSIGN_OR_RETURN(const void* after, tensor.mutable_data());
  return after != before;
}

// Some consumers ignore the read-only flag, so no other process may see the storage. Returns
// whether it had to copy.
absl::StatusOr<bool> take_for_reading(Tensor& tensor) {
  if (state_of(tensor).memory->try_expose()) return false;
  FUNCOL_ASSIGN_OR_RETURN(tensor, tensor.clone());
  state_of(tensor).memory->expose();
  return true;
}

template <class Fields>
absl::StatusOr<typename Fields::Public*> export_tensor(Tensor tensor, bool writable,
                                                       Stream stream) {
  FUNCOL_RETURN_IF_ERROR(check_has_data(state_of(tensor)));
  if (tensor.wrapper() != nullptr) {
    return invalid(describe(state_of(tensor)), " would lose its wrapper; export its unwrapped()");
  }
  FUNCOL_ASSIGN_OR_RETURN([[maybe_unused]] const bool copied,
                          writable ? take_for_writing(tensor) : take_for_reading(tensor));
  const TensorState& state = state_of(tensor);
  if (!state.device.is_cpu() && state.numel > 0) {
    FUNCOL_RETURN_IF_ERROR(hand_to_stream(*state.memory, stream));
  }

  auto* made = new Export<Fields>{{}, std::move(tensor), state.shape, state.strides};
  Fields& fields = made->fields;
  // DLPack asks for null where there are no elements.
  fields.tensor = {.data = state.numel > 0 ? state.data : nullptr,
                   .device_type = state.device.is_cpu() ? kHostDevice : kCudaDevice,
                   .device_index = state.device.index(),
                   .ndim = state.ndim(),
                   .type_code = type_code_of(state.dtype),
                   .bits = static_cast<uint8_t>(element_size(state.dtype) * 8),
                   .lanes = 1,
                   .shape = made->shape.data(),
                   .strides = made->strides.data(),
                   .byte_offset = 0};
  fields.owner = made;
  fields.deleter = [](typename Fields::Public* self) {
    if (self != nullptr) delete static_cast<Export<Fields>*>(fields_of(self)->owner);
  };
  if constexpr (std::is_same_v<Fields, Versioned>) {
    fields.major_version = kMajorVersion;
    fields.minor_version = kMinorVersion;
    fields.flags = (writable ? 0 : kReadOnlyFlag) | (copied ? kCopiedFlag : 0);
  }
  return reinterpret_cast<typename Fields::Public*>(&fields);
}

}  // namespace
}  // namespace detail::dlpack

namespace dlpack = detail::dlpack;

absl::StatusOr<Tensor> from_dlpack(DLManagedTensorVersioned* managed, Stream stream) {
  return dlpack::import_tensor(managed, stream);
}

absl::StatusOr<Tensor> from_dlpack(DLManagedTensor* managed, Stream stream) {
  return dlpack::import_tensor(managed, stream);
}

absl::StatusOr<DLManagedTensorVersioned*> to_dlpack(const Tensor& tensor, Stream stream) {
  return dlpack::export_tensor<dlpack::Versioned>(tensor, /*writable=*/false, stream);
}

absl::StatusOr<DLManagedTensorVersioned*> to_dlpack_writable(Tensor tensor, Stream stream) {
  return dlpack::export_tensor<dlpack::Versioned>(std::move(tensor), /*writable=*/true, stream);
}

absl::StatusOr<DLManagedTensor*> to_dlpack_unversioned(Tensor tensor, Stream stream) {
  return dlpack::export_tensor<dlpack::Unversioned>(std::move(tensor), /*writable=*/true, stream);
}

}  // namespace funcol
