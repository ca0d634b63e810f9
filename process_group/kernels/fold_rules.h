// The arithmetic of a reduction, for the host's kernels and the GPU's alike.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype_dispatch.h"
#include "base/half.h"

namespace funcol::detail {

// A format says how elements are stored (Stored) and which type accumulates them (Wide).
template <class T>
struct FormatOf {
  static_assert(std::is_arithmetic_v<T>, "this element type needs a FormatOf of its own");
  using Stored = T;
  using Wide = T;
  FUNCOL_ANY_DEVICE static T widen(T value) { return value; }
  FUNCOL_ANY_DEVICE static T narrow(T value) {
    // Which of two NaNs an addition keeps depends on the instruction, so every NaN is made
    // quiet_NaN.
    if constexpr (std::is_floating_point_v<T>) {
      return is_nan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
    }
    return value;
  }
};

template <>
struct FormatOf<bool> : FormatOf<uint8_t> {
  FUNCOL_ANY_DEVICE static uint8_t widen(uint8_t value) { return value != 0 ? 1 : 0; }
};

template <>
struct FormatOf<Float16> {
  using Stored = uint16_t;
  using Wide = float;
  FUNCOL_ANY_DEVICE static float widen(uint16_t value) { return widen_float16(value); }
  FUNCOL_ANY_DEVICE static uint16_t narrow(float value) { return narrow_float16(value); }
};

template <>
struct FormatOf<BFloat16> {
  using Stored = uint16_t;
  using Wide = float;
  FUNCOL_ANY_DEVICE static float widen(uint16_t value) { return widen_bfloat16(value); }
  FUNCOL_ANY_DEVICE static uint16_t narrow(float value) { return narrow_bfloat16(value); }
};

template <class Real>
struct FormatOf<Complex<Real>> {
  using Stored = Complex<Real>;
  using Wide = Stored;
  FUNCOL_ANY_DEVICE static Wide widen(Stored value) { return value; }
  FUNCOL_ANY_DEVICE static Stored narrow(Wide value) {
    return {FormatOf<Real>::narrow(value.real), FormatOf<Real>::narrow(value.imag)};
  }
};

__extension__ using Int128 = __int128;

// The format of an integer average. Wide has at least 23 bits more than T, beside its sign, so the
// sum of 2^23 ranks' terms cannot overflow.
template <class T>
struct WideInteger {
  using Stored = T;
  using Wide = std::conditional_t<sizeof(T) == 1, int32_t,
                                  std::conditional_t<sizeof(T) <= 4, int64_t, Int128>>;
  static_assert(8 * (sizeof(Wide) - sizeof(T)) > 23);
  FUNCOL_ANY_DEVICE static Wide widen(T value) { return value; }
  FUNCOL_ANY_DEVICE static T narrow(Wide value) { return static_cast<T>(value); }
};

// Whether T is the C++ type of a float dtype that has arithmetic, which float8 does not.
template <class T>
inline constexpr bool kIsRealElement = is_floating_point(kDTypeOf<T>) && !is_float8(kDTypeOf<T>);

template <class T>
inline constexpr bool kIsComplexElement = is_complex(kDTypeOf<T>);

// A product that is rounded before its use. Where the target has such an instruction, GCC's
// vectoriser fuses a complex product's multiplications and additions, despite -ffp-contract=off.
template <class Real>
FUNCOL_ANY_DEVICE Real unfused_product(Real left, Real right) {
#if !defined(__clang__) && !defined(__CUDA_ARCH__) &&                                    \
    (defined(__ARM_FEATURE_COMPLEX) || defined(__ARM_FEATURE_SVE) || defined(__FMA__) || \
     defined(__AVX512F__))
  const volatile Real product = left * right;
  return product;
#else
  return left * right;
#endif
}

// The textbook product, which does not recover infinities from NaN as std::complex's may.
template <ReduceOp kOp, class Real>
FUNCOL_ANY_DEVICE Complex<Real> combine(Complex<Real> left, Complex<Real> right) {
  static_assert(kOp == ReduceOp::kProduct, "other ops take the two parts as floats");
  return {unfused_product(left.real, right.real) - unfused_product(left.imag, right.imag),
          unfused_product(left.real, right.imag) + unfused_product(left.imag, right.real)};
}

template <ReduceOp kOp, class T>
FUNCOL_ANY_DEVICE T combine(T left, T right) {
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    bool wins = kOp == ReduceOp::kMin ? right < left : right > left;
    if constexpr (std::is_floating_point_v<T>) wins |= is_nan(right);
    return wins ? right : left;
  } else if constexpr (std::is_floating_point_v<T> || kOp == ReduceOp::kAvg) {
    return kOp == ReduceOp::kProduct ? left * right : left + right;
  } else {
    // Overflow must wrap, and 16-bit operands would be promoted to a signed int.
    static_assert(std::is_unsigned_v<T>);
    const std::common_type_t<T, unsigned> a = left;
    const std::common_type_t<T, unsigned> b = right;
    if constexpr (kOp == ReduceOp::kProduct) return static_cast<T>(a * b);
    if constexpr (kOp == ReduceOp::kBitAnd) return static_cast<T>(a & b);
    if constexpr (kOp == ReduceOp::kBitOr) return static_cast<T>(a | b);
    if constexpr (kOp == ReduceOp::kBitXor) return static_cast<T>(a ^ b);
    return static_cast<T>(a + b);
  }
}

template <ReduceOp kOp, class T>
FUNCOL_ANY_DEVICE T conclude(T folded, int terms) {
  if constexpr (kOp == ReduceOp::kAvg) return folded / static_cast<T>(terms);
  return folded;
}

// The op that a visitor is called with, as a type.
template <ReduceOp kOp>
struct OpTag {};

// Calls visit(Format{}, OpTag<kOp>{}) for the member of kOps that equals `op`.
template <class Format, ReduceOp... kOps, class Visit>
FUNCOL_ANY_DEVICE void visit_op(ReduceOp op, const Visit& visit) {
  const bool found = ((op == kOps && (visit(Format{}, OpTag<kOps>{}), true)) || ...);
  if (!found) unchecked_dtype();
}

// The bitwise op that has the effect of `op` on 0 and 1.
FUNCOL_ANY_DEVICE ReduceOp logical_op(ReduceOp op) {
  if (op == ReduceOp::kSum || op == ReduceOp::kMax) return ReduceOp::kBitOr;
  return op == ReduceOp::kProduct || op == ReduceOp::kMin ? ReduceOp::kBitAnd : op;
}

// Calls visit(Format{}, OpTag<kOp>{}) for the folded_dtype and the op of a valid reduction.
template <class Visit>
FUNCOL_ANY_DEVICE void visit_fold_rule(DType dtype, ReduceOp op, const Visit& visit) {
  using enum ReduceOp;
  // The other ops give the same bits whatever the sign, so integers of one size share their code.
  if (is_integer(dtype) && op != kMin && op != kMax && op != kAvg) {
    return visit_word(dtype, [&]<class Word>(Word) {
      visit_op<FormatOf<Word>, kSum, kProduct, kBitAnd, kBitOr, kBitXor>(op, visit);
    });
  }
  visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, bool>) {
      visit_op<FormatOf<bool>, kBitAnd, kBitOr, kBitXor>(logical_op(op), visit);
    } else if constexpr (std::is_integral_v<T>) {
      if (op == kAvg) return visit(WideInteger<T>{}, OpTag<kAvg>{});
      visit_op<FormatOf<T>, kMin, kMax>(op, visit);
    } else if constexpr (kIsRealElement<T>) {
      visit_op<FormatOf<T>, kSum, kAvg, kProduct, kMin, kMax>(op, visit);
    } else if constexpr (kIsComplexElement<T>) {
      visit_op<FormatOf<T>, kProduct>(op, visit);
    } else {
      static_assert(is_float8(kDTypeOf<T>), "this kind of dtype needs rules for its reductions");
      unchecked_dtype();
    }
  });
}

}  // namespace funcol::detail
