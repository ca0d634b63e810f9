// From a DType that is known at run time to its C++ type, on the host or on a GPU.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>

#include "base/device_code.h"
#include "funcol/process_group/enums.h"

namespace funcol::detail {

#define FUNCOL_ROW(enumerator, Type, kind, name) DType::enumerator,
inline constexpr std::array kAllDTypes = {FUNCOL_DTYPE_TABLE(FUNCOL_ROW)};
#undef FUNCOL_ROW

inline constexpr std::array kAllReduceOps = {ReduceOp::kSum,   ReduceOp::kAvg,   ReduceOp::kProduct,
                                             ReduceOp::kMin,   ReduceOp::kMax,   ReduceOp::kBitAnd,
                                             ReduceOp::kBitOr, ReduceOp::kBitXor};

// False for bool.
constexpr bool is_integer(DType dtype) {
  return kind_of(dtype) == DTypeKind::kSigned || kind_of(dtype) == DTypeKind::kUnsigned;
}

// The dtype of each of a complex number's two parts. Any other dtype is its own.
constexpr DType scalar_dtype(DType dtype) {
  if (dtype == DType::kComplex64) return DType::kFloat32;
  return dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

// What the address of an element must be a multiple of.
constexpr int64_t element_alignment(DType dtype) { return element_size(scalar_dtype(dtype)); }

// The dtype that a reduction computes in: a complex sum or avg is that of twice as many floats.
constexpr DType folded_dtype(DType dtype, ReduceOp op) {
  return op == ReduceOp::kProduct ? dtype : scalar_dtype(dtype);
}

// For a dtype or an op that the argument checks refuse. Reaching this is a bug in funcol, and
// carrying on would give wrong values.
[[noreturn]] FUNCOL_ANY_DEVICE void unchecked_dtype() {
#if defined(__CUDA_ARCH__)
  __trap();
#else
  std::abort();
#endif
}

// Returns visit(T{}), where T is the C++ type of `dtype`. The visitor is compiled for every row of
// the table, so a dtype that it cannot handle is a compile error.
template <class Visit>
FUNCOL_ANY_DEVICE auto visit_dtype(DType dtype, const Visit& visit) {
  switch (dtype) {
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define FUNCOL_ROW(enumerator, Type, kind, name) \
  case DType::enumerator:                        \
    return visit(Type{});
    // NOLINTEND(bugprone-macro-parentheses)
    FUNCOL_DTYPE_TABLE(FUNCOL_ROW)
#undef FUNCOL_ROW
  }
  unchecked_dtype();
}

// Returns visit(Word{}), where Word is the unsigned integer that is as wide as `dtype`, which
// is not complex. Code that ignores what the bits mean is thereby compiled once for each size, and
// not for each dtype.
template <class Visit>
FUNCOL_ANY_DEVICE auto visit_word(DType dtype, const Visit& visit) {
  switch (element_size(dtype)) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    case 8:
      return visit(uint64_t{});
    default:
      unchecked_dtype();
  }
}

#define FUNCOL_ROW(enumerator, Type, kind, name) \
  static_assert(element_alignment(DType::enumerator) <= 8, "visit_word has no word for " name);
FUNCOL_DTYPE_TABLE(FUNCOL_ROW)
#undef FUNCOL_ROW

}  // namespace funcol::detail
