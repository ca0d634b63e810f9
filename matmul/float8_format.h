// The two float8 formats, and what both wrappers need to round to them.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/status.h"
#include "funcol/tensor.h"

namespace funcol::detail {

// A sign, 7 - kFractionBits bits of exponent, and the fraction. Codes above kLargestCode count as
// NaN: `narrow` saturates, so E5M2's infinity never arises.
template <int kFractionBits, uint32_t kLargestCode>
class Float8Format {
  static constexpr int kBias = (1 << (6 - kFractionBits)) - 1;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr float kLeastNormal = 1.0F / (1 << (kBias - 1));
  static constexpr float kLeastSubnormal = kLeastNormal / (1 << kFractionBits);

 public:
  static constexpr float kLargest = std::bit_cast<float>((kLargestCode << kDroppedBits) + kRebias);

  // To nearest, ties to even; what is too large becomes the largest.
  static uint8_t narrow(float value) {
    constexpr uint8_t kNan = 0x7f;
    // Floats near kRounder are spaced as the subnormals are, so adding kRounder does the rounding.
    constexpr float kRounder = kLeastSubnormal * 0x1p23F;
    if (std::isnan(value)) return kNan;
    const float magnitude = std::min(std::abs(value), kLargest);
    const auto bits = std::bit_cast<uint32_t>(magnitude);
    const uint32_t code =
        magnitude < kLeastNormal
            ? std::bit_cast<uint32_t>(magnitude + kRounder) - std::bit_cast<uint32_t>(kRounder)
            : (bits - kRebias + (1U << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1)) >>
                  kDroppedBits;
    return static_cast<uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
  }

  static float widen(uint8_t code) {
    const uint32_t magnitude = code & 0x7fU;
    if (magnitude > kLargestCode) return std::numeric_limits<float>::quiet_NaN();
    const float value = magnitude < (1U << kFractionBits)
                            ? static_cast<float>(magnitude) * kLeastSubnormal
                            : std::bit_cast<float>((magnitude << kDroppedBits) + kRebias);
    return (code & 0x80) != 0 ? -value : value;
  }
};

using E4m3 = Float8Format<3, 0x7e>;
using E5m2 = Float8Format<2, 0x7b>;
static_assert(E4m3::kLargest == 448 && E5m2::kLargest == 57344);

// NaN if any value is NaN.
inline float largest_magnitude(absl::Span<const float> values) {
  // The magnitudes' bits are in their order, with NaN last.
  uint32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(value)));
  return std::bit_cast<float>(largest);
}

// A row-major float32 copy on the host, with no wrapper.
inline absl::StatusOr<Tensor> host_floats(const Tensor& tensor) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor moved, tensor.unwrapped().to(Device::cpu()));
  return moved.dtype() == DType::kFloat32 ? moved.clone() : moved.to(DType::kFloat32);
}

}  // namespace funcol::detail
