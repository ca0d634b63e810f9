#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <iosfwd>
#include <string_view>

#include "funcol/process_group/enums.h"

namespace funcol {

// Bytes in one element; 0 for a value that is not a DType.
constexpr int64_t element_size(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
    case DType::kInt8:
    case DType::kFloat8E4M3:
    case DType::kFloat8E5M2:
      return 1;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kInt32:
    case DType::kFloat32:
      return 4;
    case DType::kInt64:
    case DType::kFloat64:
      return 8;
  }
  return 0;
}

// Float8 is moved, and never reduced.
constexpr bool is_float8(DType dtype) {
  return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2;
}

// Float8 counts.
constexpr bool is_floating_point(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64 || is_float8(dtype);
}

// "bool", "uint8", ..., "bfloat16", "float32", "float64", "float8_e4m3", "float8_e5m2".
std::string_view to_string(DType dtype);
// The inverse of to_string, for command lines and files. The error lists the names.
absl::StatusOr<DType> parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

// The 16-bit floats, which C++20 lacks. `from` rounds to nearest, ties to even.
struct Float16 {
  uint16_t bits;
  static Float16 from(float value);
  explicit operator float() const;
};

struct BFloat16 {
  uint16_t bits;
  static BFloat16 from(float value);
  explicit operator float() const;
};

// The codes of float8: E4M3 with no infinity, and E5M2.
struct Float8E4M3 {
  uint8_t bits;
};

struct Float8E5M2 {
  uint8_t bits;
};

namespace detail {
constexpr DType dtype_of(const bool*) { return DType::kBool; }
constexpr DType dtype_of(const uint8_t*) { return DType::kUInt8; }
constexpr DType dtype_of(const int8_t*) { return DType::kInt8; }
constexpr DType dtype_of(const int32_t*) { return DType::kInt32; }
constexpr DType dtype_of(const int64_t*) { return DType::kInt64; }
constexpr DType dtype_of(const Float16*) { return DType::kFloat16; }
constexpr DType dtype_of(const BFloat16*) { return DType::kBFloat16; }
constexpr DType dtype_of(const float*) { return DType::kFloat32; }
constexpr DType dtype_of(const double*) { return DType::kFloat64; }
constexpr DType dtype_of(const Float8E4M3*) { return DType::kFloat8E4M3; }
constexpr DType dtype_of(const Float8E5M2*) { return DType::kFloat8E5M2; }
}  // namespace detail

// A C++ type that stands for a dtype.
template <class T>
concept Element = requires(const T* element) { detail::dtype_of(element); };

// Such as kDTypeOf<float>, which is DType::kFloat32.
template <Element T>
inline constexpr DType kDTypeOf = detail::dtype_of(static_cast<const T*>(nullptr));

}  // namespace funcol
