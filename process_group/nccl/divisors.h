// Division by a number that the host knows before a launch. A GPU has no division instruction, so
// these multiply by a reciprocal, and then correct the result to exactly what `/` gives.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/device_code.h"
#include "kernels/fold_rules.h"

namespace funcol::detail::nccl {

// For an index, which is not negative.
class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value), reciprocal_(UINT64_MAX / value) {}

  FUNCOL_ANY_DEVICE int64_t value() const { return value_; }

  FUNCOL_ANY_DEVICE Result divide(uint64_t dividend) const {
    __extension__ using Product = unsigned __int128;
    return correct(dividend, static_cast<uint64_t>(Product{dividend} * reciprocal_ >> 64));
  }

  // In fewer instructions, if the divisor also fits 32 bits.
  FUNCOL_ANY_DEVICE Result divide_32_bits(uint32_t dividend) const {
    return correct(dividend, static_cast<uint32_t>(dividend * (reciprocal_ >> 32) >> 32));
  }

 private:
  // `estimate` is the quotient, or one less.
  template <class Word>
  FUNCOL_ANY_DEVICE Result correct(Word dividend, Word estimate) const {
    const auto value = static_cast<Word>(value_);
    const Word rest = dividend - estimate * value;
    const bool short_by_one = rest >= value;
    return {static_cast<int64_t>(short_by_one ? estimate + 1 : estimate),
            static_cast<int64_t>(short_by_one ? rest - value : rest)};
  }

  int64_t value_ = 1;
  uint64_t reciprocal_ = UINT64_MAX;
};

// For a float of any value, and a divisor that is a positive whole number.
template <class Float>
class FloatDivisor {
 public:
  FloatDivisor() = default;
  explicit FloatDivisor(int32_t value)
      : value_(static_cast<Float>(value)), reciprocal_(1 / value_) {}

  FUNCOL_ANY_DEVICE Float divide(Float dividend) const {
    const Float magnitude = std::abs(dividend);
    const Float estimate = magnitude * reciprocal_;
    // One step of Newton's method, in which a fused multiply-add gives the remainder exactly.
    Float quotient = std::fma(std::fma(-estimate, value_, magnitude), reciprocal_, estimate);
    if (quotient < Limits::min()) quotient = round_subnormal(magnitude, quotient);
    return magnitude == Limits::infinity() ? dividend : std::copysign(quotient, dividend);
  }

 private:
  using Limits = std::numeric_limits<Float>;
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;

  // Only a subnormal quotient can lie halfway between two floats, where the reciprocal's own error
  // has decided its rounding. A subnormal's bits count its steps from zero.
  FUNCOL_ANY_DEVICE Float round_subnormal(Float dividend, Float quotient) const {
    const Float excess = std::fma(quotient, value_, -dividend);
    const auto bits = std::bit_cast<Bits>(quotient);
    const bool stays = std::bit_cast<Bits>(2 * std::abs(excess)) + bits % 2 <=
                       std::bit_cast<Bits>(value_ * Limits::denorm_min());
    return std::bit_cast<Float>(stays ? bits : excess > 0 ? bits - 1 : bits + 1);
  }

  Float value_ = 1;
  Float reciprocal_ = 1;
};

// For elements and their sums: floats, and integers of 32 bits or more, which round toward zero.
class ElementDivisor {
 public:
  ElementDivisor() = default;
  explicit ElementDivisor(int32_t value) : integer_(value), single_(value), double_(value) {}

  FUNCOL_ANY_DEVICE float operator()(float dividend) const { return single_.divide(dividend); }
  FUNCOL_ANY_DEVICE double operator()(double dividend) const { return double_.divide(dividend); }
  FUNCOL_ANY_DEVICE uint32_t operator()(uint32_t dividend) const {
    return static_cast<uint32_t>(integer_.divide_32_bits(dividend).quotient);
  }
  FUNCOL_ANY_DEVICE uint64_t operator()(uint64_t dividend) const {
    return integer_.divide(dividend).quotient;
  }
  FUNCOL_ANY_DEVICE int32_t operator()(int32_t dividend) const { return by_magnitude(dividend); }
  FUNCOL_ANY_DEVICE int64_t operator()(int64_t dividend) const { return by_magnitude(dividend); }

  // The dividend's magnitude is below 2^96, and the quotient's below 2^64.
  FUNCOL_ANY_DEVICE Int128 operator()(Int128 dividend) const {
    const Int128 magnitude = dividend < 0 ? -dividend : dividend;
    // Long division, with a last digit of 32 bits.
    const auto [high, rest] = integer_.divide(static_cast<uint64_t>(magnitude >> 32));
    const uint64_t low =
        (*this)(static_cast<uint64_t>(rest) << 32 | static_cast<uint32_t>(magnitude));
    const Int128 quotient = static_cast<uint64_t>(high) << 32 | low;
    return dividend < 0 ? -quotient : quotient;
  }

 private:
  template <class Signed>
  FUNCOL_ANY_DEVICE Signed by_magnitude(Signed dividend) const {
    const auto bits = static_cast<std::make_unsigned_t<Signed>>(dividend);
    const auto quotient = (*this)(dividend < 0 ? -bits : bits);
    return static_cast<Signed>(dividend < 0 ? -quotient : quotient);
  }

  Divisor integer_;
  FloatDivisor<float> single_;
  FloatDivisor<double> double_;
};

}  // namespace funcol::detail::nccl
