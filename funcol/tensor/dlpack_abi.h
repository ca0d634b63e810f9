// The layout and the numbers of DLPack's ABI, so that building funcol needs no dlpack.h.
// tests/torch checks them against a real one.
#pragma once

#include <cstdint>

#include "funcol/dlpack.h"

namespace funcol::detail::dlpack {

// 1.1 added the float8 codes.
inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint32_t kMinorVersion = 1;

inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kCopiedFlag = 2;

inline constexpr int32_t kHostDevice = 1;
inline constexpr int32_t kCudaDevice = 2;

inline constexpr uint8_t kSignedCode = 0;
inline constexpr uint8_t kUnsignedCode = 1;
inline constexpr uint8_t kFloatCode = 2;
inline constexpr uint8_t kBFloatCode = 4;
inline constexpr uint8_t kComplexCode = 5;
inline constexpr uint8_t kBoolCode = 6;
// The E4M3 that has no infinities, as CUDA's.
inline constexpr uint8_t kFloat8E4M3Code = 10;
inline constexpr uint8_t kFloat8E5M2Code = 12;

// DLTensor. These structs may alias, since the other side reaches them through its own types.
struct [[gnu::may_alias]] Description {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t ndim;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  // In elements. Null means row-major.
  int64_t* strides;
  uint64_t byte_offset;
};

struct [[gnu::may_alias]] Unversioned {
  using Public = DLManagedTensor;

  Description tensor;
  void* owner;
  void (*deleter)(Public*);
};

// Under another major version, the fields after the deleter may differ.
struct [[gnu::may_alias]] Versioned {
  using Public = DLManagedTensorVersioned;

  uint32_t major_version;
  uint32_t minor_version;
  void* owner;
  void (*deleter)(Public*);
  uint64_t flags;
  Description tensor;
};

inline Unversioned* fields_of(DLManagedTensor* managed) {
  return reinterpret_cast<Unversioned*>(managed);
}
inline Versioned* fields_of(DLManagedTensorVersioned* managed) {
  return reinterpret_cast<Versioned*>(managed);
}

}  // namespace funcol::detail::dlpack
