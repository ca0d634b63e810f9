// The float8 format with 4 bits of exponent and 3 of fraction, no infinity, and one NaN of each
// sign.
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

inline constexpr float kLargestE4m3 = 448;

// To nearest, ties to even; what is too large becomes the largest.
inline uint8_t narrow_e4m3(float value) {
  constexpr uint8_t kNan = 0x7f;
  constexpr uint32_t kRebias = (127 - 7) << 23;
  constexpr int kDroppedBits = 20;
  if (std::isnan(value)) return kNan;
  const float magnitude = std::min(std::abs(value), kLargestE4m3);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  // Floats near 2^14 are spaced as the subnormals are, so the addition does the rounding.
  const uint32_t code =
      magnitude < 0x1p-6F
          ? std::bit_cast<uint32_t>(magnitude + 0x1p14F) - std::bit_cast<uint32_t>(0x1p14F)
          : (bits - kRebias + (1U << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1)) >>
                kDroppedBits;
  return static_cast<uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

inline float widen_e4m3(uint8_t code) {
  const uint32_t magnitude = code & 0x7fU;
  if (magnitude == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const float value = magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F
                                    : std::bit_cast<float>((magnitude + ((127 - 7) << 3)) << 20);
  return (code & 0x80) != 0 ? -value : value;
}

// NaN if any is.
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
