// The two float8 formats, and the rules for their scales. Both the host and a GPU compile this.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/device_code.h"
#include "base/half.h"
#include "funcol/process_group/enums.h"

namespace funcol::detail {

// The bits of floats with no sign are in the floats' own order, with NaN last.
inline constexpr int32_t kMagnitudeBits = kFloatMagnitude;
inline constexpr int32_t kInfinityBits = kFloatInfinity;
inline constexpr int32_t kNanBits = 0x7fc00000;

// A sign, 7 - kFractionBits bits of exponent, and the fraction. `narrow` saturates at
// kLargestCode, so E5M2's infinity never arises.
template <int kFractionBits, int32_t kLargestCode>
class Float8Format {
  static constexpr int kBias = (1 << (6 - kFractionBits)) - 1;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  static constexpr int32_t kLargestBits = (kLargestCode << kDroppedBits) + kRebias;
  static constexpr int32_t kLeastNormalBits = kRebias + (1 << 23);
  static constexpr float kLeastSubnormal = 1.0F / (1 << (kBias - 1 + kFractionBits));

 public:
  static constexpr float kLargest = std::bit_cast<float>(kLargestBits);

  // To nearest, ties to even; what is too large becomes the largest.
  FUNCOL_ANY_DEVICE static int32_t narrow(float value) {
    // Floats near kRounder are spaced as the subnormals are, so adding kRounder does the rounding.
    constexpr float kRounder = kLeastSubnormal * 0x1p23F;
    constexpr int32_t kBelowHalf = (1 << (kDroppedBits - 1)) - 1;
    const auto bits = std::bit_cast<int32_t>(value);
    const int32_t magnitude = bits & kMagnitudeBits;
    const int32_t clamped = magnitude < kLargestBits ? magnitude : kLargestBits;
    const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(clamped) + kRounder) -
                              std::bit_cast<int32_t>(float{kRounder});
    const int32_t normal =
        (clamped + (kBelowHalf - kRebias) + (clamped >> kDroppedBits & 1)) >> kDroppedBits;
    const int32_t code = (clamped < kLeastNormalBits ? subnormal : normal) | (bits >> 24 & 0x80);
    return magnitude > kInfinityBits ? 0x7f : code;
  }
};

using E4m3 = Float8Format<3, 0x7e>;
using E5m2 = Float8Format<2, 0x7b>;
static_assert(E4m3::kLargest == 448 && E5m2::kLargest == 57344);

// Codes, with their signs extended to 16 bits, as the bits of float16, which processors widen in
// one step. E5M2 keeps its value, and E4M3, whose bias is 8 less, is divided by kE4m3AsFloat16.
inline constexpr float kE4m3AsFloat16 = 256;
template <DType kFormat, class Shorts>
FUNCOL_ANY_DEVICE Shorts as_float16(Shorts codes) {
  if constexpr (kFormat == DType::kFloat8E5M2) return codes << 8;
  // The sign lands in the top two bits. This clears the second, unless the code is NaN, whose carry
  // sets it.
  const Shorts shifted = codes << 7;
  return shifted ^ ((shifted + 0x80) & 0x4000);
}

// What brings a tensor's largest magnitude, given as its bits, to the largest value of `format`.
FUNCOL_ANY_DEVICE float tensor_scale(int32_t largest, DType format) {
  // An infinity has no code, and must not vanish.
  if (largest >= kInfinityBits) return std::bit_cast<float>(int32_t{kNanBits});
  const float top = format == DType::kFloat8E4M3 ? float{E4m3::kLargest} : float{E5m2::kLargest};
  // The bound keeps the scale of a tensor of zeros finite.
  return top / std::max(std::bit_cast<float>(largest), top * 0x1p-127F);
}

// An MXFP8 block is stored as its E4M3 codes, and then its scale as E8M0.
inline constexpr int kBlockLength = 32;
inline constexpr int kBlockBytes = kBlockLength + 1;
// Inside this library, a tensor of this dtype holds such blocks along its last dim.
inline constexpr DType kMxfp8Blocks = DType::kUInt8;

// A power of two, as its exponent plus 127.
struct E8m0 {
  static constexpr int32_t kNan = 0xff;

  // For a block whose largest magnitude has the bits `largest`; see Mxfp8Options.
  FUNCOL_ANY_DEVICE static int32_t scale_for(int32_t largest, bool round_up) {
    constexpr int kLargestE4m3Exponent = 8;
    // Carries into the exponent if the fraction is above that of 448.
    constexpr int32_t kCarry = 0x1fffff;
    if (largest >= kInfinityBits) return kNan;
    // Any scale serves zeros, and some processors are slow to multiply by the least.
    if (largest == 0) return 127;
    return std::max(((largest + (round_up ? kCarry : 0)) >> 23) - kLargestE4m3Exponent, 0);
  }

  FUNCOL_ANY_DEVICE static constexpr float widen(int32_t code) {
    return code == 0 ? 0x1p-127F : std::bit_cast<float>(code == kNan ? kNanBits : code << 23);
  }
  FUNCOL_ANY_DEVICE static float reciprocal(int32_t code) {
    return widen(code == kNan ? code : 254 - code);
  }
};

}  // namespace funcol::detail
