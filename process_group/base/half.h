// 16-bit float conversions without branches, so that loops over them vectorise. A GPU has
// instructions for float16, which give the same bits except for the payload of a widened NaN.
#pragma once

#include <bit>
#include <cstdint>

#include "base/device_code.h"

#if defined(__CUDACC__)
#include <cuda_fp16.h>
#endif

namespace funcol::detail {

template <class Float>
FUNCOL_ANY_DEVICE bool is_nan(Float value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

inline constexpr uint32_t kFloatMagnitude = 0x7fffffff;
inline constexpr uint32_t kFloatInfinity = 0x7f800000;

FUNCOL_ANY_DEVICE float widen_bfloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

FUNCOL_ANY_DEVICE uint16_t narrow_bfloat16(float value) {
  constexpr uint32_t kNan = 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return static_cast<uint16_t>(is_nan(value) ? kNan : rounded);
}

// Moves an exponent between float16's bias and float32's.
inline constexpr uint32_t kFloat16Rebias = (127 - 15) << 23;

FUNCOL_ANY_DEVICE float widen_float16(uint16_t bits) {
#if defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(bits));
#else
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t normal = (magnitude << 13) + kFloat16Rebias;
  const uint32_t special = (magnitude << 13) | kFloatInfinity;
  const uint32_t wide = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : special;
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
#endif
}

FUNCOL_ANY_DEVICE uint16_t narrow_float16(float value) {
  constexpr uint32_t kNan = 0x7e00;
#if defined(__CUDA_ARCH__)
  return is_nan(value) ? kNan : __half_as_ushort(__float2half_rn(value));
#else
  constexpr uint32_t kInfinity = 0x7c00;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & kFloatMagnitude;
  // Floats near 0.5 are spaced as float16's subnormals are, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                             std::bit_cast<uint32_t>(0.5F);
  const uint32_t normal = (magnitude - kFloat16Rebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const uint32_t narrow = magnitude < std::bit_cast<uint32_t>(0x1p-14F)  ? subnormal
                          : magnitude < std::bit_cast<uint32_t>(0x1p16F) ? normal
                                                                         : kInfinity;
  return static_cast<uint16_t>(magnitude > kFloatInfinity ? kNan : narrow | (bits >> 16 & 0x8000));
#endif
}

}  // namespace funcol::detail
