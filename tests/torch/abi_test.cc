// funcol's account of DLPack's ABI, against a real dlpack.h.
#include <ATen/dlpack.h>

#include <cstddef>

#include "../../funcol/tensor/dlpack_abi.h"

namespace funcol::detail::dlpack {

// NOLINTBEGIN(bugprone-macro-parentheses): two arguments are types.
#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours{}.ours) == sizeof(Theirs{}.theirs))

static_assert(sizeof(Description) == sizeof(DLTensor));
SAME_FIELD(Description, data, DLTensor, data);
SAME_FIELD(Description, device_type, DLTensor, device.device_type);
SAME_FIELD(Description, device_index, DLTensor, device.device_id);
SAME_FIELD(Description, ndim, DLTensor, ndim);
SAME_FIELD(Description, type_code, DLTensor, dtype.code);
SAME_FIELD(Description, bits, DLTensor, dtype.bits);
SAME_FIELD(Description, lanes, DLTensor, dtype.lanes);
SAME_FIELD(Description, shape, DLTensor, shape);
SAME_FIELD(Description, strides, DLTensor, strides);
SAME_FIELD(Description, byte_offset, DLTensor, byte_offset);

static_assert(sizeof(Unversioned) == sizeof(DLManagedTensor));
SAME_FIELD(Unversioned, tensor, DLManagedTensor, dl_tensor);
SAME_FIELD(Unversioned, owner, DLManagedTensor, manager_ctx);
SAME_FIELD(Unversioned, deleter, DLManagedTensor, deleter);

static_assert(sizeof(Versioned) == sizeof(DLManagedTensorVersioned));
SAME_FIELD(Versioned, major_version, DLManagedTensorVersioned, version.major);
SAME_FIELD(Versioned, minor_version, DLManagedTensorVersioned, version.minor);
SAME_FIELD(Versioned, owner, DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(Versioned, deleter, DLManagedTensorVersioned, deleter);
SAME_FIELD(Versioned, flags, DLManagedTensorVersioned, flags);
SAME_FIELD(Versioned, tensor, DLManagedTensorVersioned, dl_tensor);

#undef SAME_FIELD
// NOLINTEND(bugprone-macro-parentheses)

static_assert(kMajorVersion == DLPACK_MAJOR_VERSION && kMinorVersion <= DLPACK_MINOR_VERSION);
static_assert(kReadOnlyFlag == DLPACK_FLAG_BITMASK_READ_ONLY);
static_assert(kCopiedFlag == DLPACK_FLAG_BITMASK_IS_COPIED);
static_assert(kHostDevice == kDLCPU && kCudaDevice == kDLCUDA);
static_assert(kSignedCode == kDLInt && kUnsignedCode == kDLUInt && kBoolCode == kDLBool);
static_assert(kFloatCode == kDLFloat && kBFloatCode == kDLBfloat && kComplexCode == kDLComplex);
static_assert(kFloat8E4M3Code == kDLFloat8_e4m3fn && kFloat8E5M2Code == kDLFloat8_e5m2);

}  // namespace funcol::detail::dlpack
