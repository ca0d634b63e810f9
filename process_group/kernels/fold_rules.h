// The arithmetic of a reduction, for the host's kernels and the GPU's alike.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/half.h"
#include "funcol/process_group/enums.h"

namespace funcol::detail {

// Each format says how elements are stored and what they accumulate in.
template <class T>
struct Plain {
  using Stored = T;
  using Wide = T;
  FUNCOL_ANY_DEVICE static T widen(T value) { return value; }
  FUNCOL_ANY_DEVICE static T narrow(T value) {
    // Which of two NaNs an addition keeps depends on the instruction, so all become one.
    if constexpr (std::is_floating_point_v<T>) {
      return is_nan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
    }
    return value;
  }
};

__extension__ using Int128 = __int128;

// An integer average's format. Its sum cannot overflow: the narrowest holds 2^23 terms.
template <class T>
struct WideInteger {
  using Stored = T;
  using Wide = std::conditional_t<sizeof(T) == 1, int32_t,
                                  std::conditional_t<sizeof(T) == 4, int64_t, Int128>>;
  FUNCOL_ANY_DEVICE static Wide widen(T value) { return value; }
  FUNCOL_ANY_DEVICE static T narrow(Wide value) { return static_cast<T>(value); }
};

struct Bool : Plain<uint8_t> {
  FUNCOL_ANY_DEVICE static uint8_t widen(uint8_t value) { return value != 0 ? 1 : 0; }
};

struct Float16Format {
  using Stored = uint16_t;
  using Wide = float;
  FUNCOL_ANY_DEVICE static float widen(uint16_t value) { return widen_float16(value); }
  FUNCOL_ANY_DEVICE static uint16_t narrow(float value) { return narrow_float16(value); }
};

struct BFloat16Format {
  using Stored = uint16_t;
  using Wide = float;
  FUNCOL_ANY_DEVICE static float widen(uint16_t value) { return widen_bfloat16(value); }
  FUNCOL_ANY_DEVICE static uint16_t narrow(float value) { return narrow_bfloat16(value); }
};

template <ReduceOp kOp, class T>
FUNCOL_ANY_DEVICE T combine(T left, T right) {
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    bool wins = kOp == ReduceOp::kMin ? right < left : right > left;
    if constexpr (std::is_floating_point_v<T>) wins |= is_nan(right);
    return wins ? right : left;
  } else if constexpr (std::is_floating_point_v<T> || kOp == ReduceOp::kAvg) {
    return kOp == ReduceOp::kProduct ? left * right : left + right;
  } else {
    // Unsigned, so that overflow wraps.
    const auto a = static_cast<std::make_unsigned_t<T>>(left);
    const auto b = static_cast<std::make_unsigned_t<T>>(right);
    if constexpr (kOp == ReduceOp::kProduct) return static_cast<T>(a * b);
    if constexpr (kOp == ReduceOp::kBitAnd) return static_cast<T>(a & b);
    if constexpr (kOp == ReduceOp::kBitOr) return static_cast<T>(a | b);
    if constexpr (kOp == ReduceOp::kBitXor) return static_cast<T>(a ^ b);
    return static_cast<T>(a + b);
  }
}

template <ReduceOp kOp, class T>
FUNCOL_ANY_DEVICE T conclude(T folded, int terms) {
  if constexpr (kOp != ReduceOp::kAvg) return folded;
  return folded / static_cast<T>(terms);
}

template <class Format, class Action>
FUNCOL_ANY_DEVICE void with_op(ReduceOp op, const Action& action) {
  if constexpr (std::is_integral_v<typename Format::Wide>) {
    if (op == ReduceOp::kBitAnd) return action.template apply<Format, ReduceOp::kBitAnd>();
    if (op == ReduceOp::kBitOr) return action.template apply<Format, ReduceOp::kBitOr>();
    if (op == ReduceOp::kBitXor) return action.template apply<Format, ReduceOp::kBitXor>();
    if (op == ReduceOp::kAvg) {
      return action.template apply<WideInteger<typename Format::Stored>, ReduceOp::kAvg>();
    }
  } else {
    if (op == ReduceOp::kAvg) return action.template apply<Format, ReduceOp::kAvg>();
  }
  if (op == ReduceOp::kSum) return action.template apply<Format, ReduceOp::kSum>();
  if (op == ReduceOp::kProduct) return action.template apply<Format, ReduceOp::kProduct>();
  if (op == ReduceOp::kMin) return action.template apply<Format, ReduceOp::kMin>();
  action.template apply<Format, ReduceOp::kMax>();
}

template <class Action>
FUNCOL_ANY_DEVICE void with_bool_op(ReduceOp op, const Action& action) {
  if (op == ReduceOp::kBitXor) return action.template apply<Bool, ReduceOp::kBitXor>();
  const bool any = op == ReduceOp::kSum || op == ReduceOp::kMax || op == ReduceOp::kBitOr;
  if (any) return action.template apply<Bool, ReduceOp::kBitOr>();
  action.template apply<Bool, ReduceOp::kBitAnd>();
}

// Calls action.apply<Format, kOp>() for a pair that has passed check_reduction.
template <class Action>
FUNCOL_ANY_DEVICE void with_fold_rule(DType dtype, ReduceOp op, const Action& action) {
  switch (dtype) {
    case DType::kBool:
      return with_bool_op(op, action);
    case DType::kUInt8:
      return with_op<Plain<uint8_t>>(op, action);
    case DType::kInt8:
      return with_op<Plain<int8_t>>(op, action);
    case DType::kInt32:
      return with_op<Plain<int32_t>>(op, action);
    case DType::kInt64:
      return with_op<Plain<int64_t>>(op, action);
    case DType::kFloat16:
      return with_op<Float16Format>(op, action);
    case DType::kBFloat16:
      return with_op<BFloat16Format>(op, action);
    case DType::kFloat32:
      return with_op<Plain<float>>(op, action);
    case DType::kFloat64:
      return with_op<Plain<double>>(op, action);
    case DType::kFloat8E4M3:
    case DType::kFloat8E5M2:
      break;
  }
}

}  // namespace funcol::detail
