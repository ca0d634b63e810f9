#include "workload/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace funcol::tools {
namespace {

constexpr FloatFormat kDouble = float_format(DType::kFloat64);

uint64_t shift_right_rounding(uint64_t value, int shift) {
  if (shift >= 64) return 0;
  const uint64_t kept = value >> shift;
  const uint64_t lost = value - (kept << shift);
  const uint64_t half = uint64_t{1} << (shift - 1);
  return kept + (lost > half || (lost == half && kept % 2 == 1) ? 1 : 0);
}

double decode_magnitude(uint64_t magnitude, FloatFormat format) {
  if (magnitude > format.infinity()) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == format.infinity()) return std::numeric_limits<double>::infinity();
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  uint64_t significand = magnitude & format.mantissa_mask();
  if (exponent > 0) significand += format.mantissa_mask() + 1;
  return std::ldexp(static_cast<double>(significand),
                    std::max(exponent, 1) - format.bias() - format.mantissa_bits);
}

}  // namespace

double decode_float(uint64_t bits, FloatFormat format) {
  const double magnitude = decode_magnitude(format.magnitude(bits), format);
  return (bits & format.sign_bit()) != 0 ? -magnitude : magnitude;
}

uint64_t encode_float(double value, FloatFormat format) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (format.mantissa_bits == kDouble.mantissa_bits) return bits;
  if (std::isnan(value)) return format.quiet_nan();

  const int exponent = static_cast<int>(kDouble.magnitude(bits) >> kDouble.mantissa_bits) -
                       kDouble.bias() + format.bias();
  const uint64_t significand = (bits & kDouble.mantissa_mask()) + kDouble.mantissa_mask() + 1;
  const int lost_bits = kDouble.mantissa_bits - format.mantissa_bits + std::max(1 - exponent, 0);
  // The significand's leading one, and any carry from rounding, add themselves to the exponent.
  const uint64_t magnitude =
      (static_cast<uint64_t>(std::max(exponent, 1) - 1) << format.mantissa_bits) +
      shift_right_rounding(significand, lost_bits);
  return (std::signbit(value) ? format.sign_bit() : 0) | std::min(magnitude, format.infinity());
}

}  // namespace funcol::tools
