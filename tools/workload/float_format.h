// Floating-point encodings, written apart from the library's so that each checks the other.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "funcol/process_group/dtype.h"

namespace funcol::tools {

// An IEEE 754 binary format.
struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint64_t sign_bit() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
  constexpr uint64_t mantissa_mask() const { return (uint64_t{1} << mantissa_bits) - 1; }
  constexpr uint64_t one() const { return static_cast<uint64_t>(bias()) << mantissa_bits; }
  constexpr uint64_t infinity() const { return (sign_bit() - 1) & ~mantissa_mask(); }
  constexpr uint64_t quiet_nan() const { return infinity() | uint64_t{1} << (mantissa_bits - 1); }
  constexpr uint64_t magnitude(uint64_t bits) const { return bits & (sign_bit() - 1); }
};

// Floats that have arithmetic. Float8 is only moved, so its elements are treated as bytes.
constexpr bool is_real(DType dtype) { return is_floating_point(dtype) && !is_float8(dtype); }

// Whether the dtype's arithmetic rounds.
constexpr bool is_inexact(DType dtype) { return is_real(dtype) || is_complex(dtype); }

// For a dtype that is_inexact. A complex dtype has the format of its parts.
constexpr FloatFormat float_format(DType dtype) {
  if (dtype == DType::kFloat16) return {5, 10};
  if (dtype == DType::kBFloat16) return {8, 7};
  if (dtype == DType::kFloat32 || dtype == DType::kComplex64) return {8, 23};
  if (dtype == DType::kFloat64 || dtype == DType::kComplex128) return {11, 52};
  throw std::logic_error("float_format has no format for this dtype");
}

double decode_float(uint64_t bits, FloatFormat format);
// Rounds to nearest, ties to even.
uint64_t encode_float(double value, FloatFormat format);

}  // namespace funcol::tools
