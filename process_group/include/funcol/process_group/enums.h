// DType, the table of dtypes, and ReduceOp. Device code includes this file, so it needs no Abseil.
#pragma once

#include <cstdint>
#include <type_traits>

namespace funcol {

// The numbers are fixed, so they may be stored.
enum class DType : uint8_t {
  kBool = 0,
  kUInt8 = 1,
  kInt8 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kBFloat16 = 6,
  kFloat32 = 7,
  kFloat64 = 8,
  kFloat8E4M3 = 9,
  kFloat8E5M2 = 10,
  kInt16 = 11,
  kUInt16 = 12,
  kUInt32 = 13,
  kUInt64 = 14,
  // Their element types are std::complex<float> and std::complex<double>.
  kComplex64 = 15,
  kComplex128 = 16,
};

// The numbers are fixed, so they may be stored. check_reduction says which ops a dtype has.
enum class ReduceOp : uint8_t {
  kSum = 0,
  kAvg = 1,
  kProduct = 2,
  kMin = 3,
  kMax = 4,
  kBitAnd = 5,
  kBitOr = 6,
  kBitXor = 7,
};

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

// The layout of std::complex<Real>. <complex> is slow to compile, and is not for device code.
template <class Real>
struct Complex {
  Real real;
  Real imag;
};

}  // namespace detail

// The table of dtypes, for funcol's own use: ROW(enumerator, C++ type, kind, name). The kernels,
// the backends, DLPack, the libtorch adapter and the tools all follow from it, so a new dtype of an
// existing kind needs only an enumerator above and a row here.
// clang-format off
#define FUNCOL_DTYPE_TABLE(ROW)                             \
  ROW(kBool,       bool,       kBool,       "bool")         \
  ROW(kUInt8,      uint8_t,    kUnsigned,   "uint8")        \
  ROW(kInt8,       int8_t,     kSigned,     "int8")         \
  ROW(kUInt16,     uint16_t,   kUnsigned,   "uint16")       \
  ROW(kInt16,      int16_t,    kSigned,     "int16")        \
  ROW(kUInt32,     uint32_t,   kUnsigned,   "uint32")       \
  ROW(kInt32,      int32_t,    kSigned,     "int32")        \
  ROW(kUInt64,     uint64_t,   kUnsigned,   "uint64")       \
  ROW(kInt64,      int64_t,    kSigned,     "int64")        \
  ROW(kFloat16,    Float16,    kFloat,      "float16")      \
  ROW(kBFloat16,   BFloat16,   kBFloat,     "bfloat16")     \
  ROW(kFloat32,    float,      kFloat,      "float32")      \
  ROW(kFloat64,    double,     kFloat,      "float64")      \
  ROW(kFloat8E4M3, Float8E4M3, kFloat8E4M3, "float8_e4m3")  \
  ROW(kFloat8E5M2, Float8E5M2, kFloat8E5M2, "float8_e5m2")  \
  ROW(kComplex64,  ::funcol::detail::Complex<float>,  kComplex, "complex64") \
  ROW(kComplex128, ::funcol::detail::Complex<double>, kComplex, "complex128")
// clang-format on

namespace detail {

// How an element's bits are read. As in DLPack, a kind and a size together identify a dtype.
enum class DTypeKind : uint8_t {
  kInvalid,
  kBool,
  kUnsigned,
  kSigned,
  kFloat,  // IEEE 754.
  kBFloat,
  kFloat8E4M3,
  kFloat8E5M2,
  kComplex,  // Two IEEE 754 floats, the real part first.
};

struct DTypeInfo {
  DTypeKind kind = DTypeKind::kInvalid;
  uint8_t size = 0;

  bool operator==(const DTypeInfo&) const = default;
};

[[gnu::always_inline]] constexpr DTypeInfo info_of(DType dtype) {
  switch (dtype) {
#define FUNCOL_ROW(enumerator, Type, kind, name) \
  case DType::enumerator:                        \
    return {DTypeKind::kind, sizeof(Type)};
    FUNCOL_DTYPE_TABLE(FUNCOL_ROW)
#undef FUNCOL_ROW
  }
  return {};
}

constexpr DTypeKind kind_of(DType dtype) { return info_of(dtype).kind; }

#define FUNCOL_ROW(enumerator, Type, kind, name) \
  constexpr DType dtype_of(const Type*) { return DType::enumerator; }
FUNCOL_DTYPE_TABLE(FUNCOL_ROW)
#undef FUNCOL_ROW

// Matches std::complex<Real> without naming it.
template <template <class> class Number, class Real>
  requires std::is_same_v<decltype(Number<Real>().imag()), Real> &&
           (std::is_same_v<Real, float> || std::is_same_v<Real, double>) &&
           (sizeof(Number<Real>) == 2 * sizeof(Real) && alignof(Number<Real>) == alignof(Real))
constexpr DType dtype_of(const Number<Real>* /*element*/) {
  return std::is_same_v<Real, float> ? DType::kComplex64 : DType::kComplex128;
}

}  // namespace detail

// Bytes in one element; 0 for a value that is not a DType.
constexpr int64_t element_size(DType dtype) { return detail::info_of(dtype).size; }

// Float8 is moved, and never reduced.
constexpr bool is_float8(DType dtype) {
  const detail::DTypeKind kind = detail::kind_of(dtype);
  return kind == detail::DTypeKind::kFloat8E4M3 || kind == detail::DTypeKind::kFloat8E5M2;
}

constexpr bool is_complex(DType dtype) {
  return detail::kind_of(dtype) == detail::DTypeKind::kComplex;
}

// True for float8 too, and false for complex dtypes.
constexpr bool is_floating_point(DType dtype) {
  const detail::DTypeKind kind = detail::kind_of(dtype);
  return kind == detail::DTypeKind::kFloat || kind == detail::DTypeKind::kBFloat ||
         is_float8(dtype);
}

// A C++ type that stands for a dtype.
template <class T>
concept Element = requires(const T* element) { detail::dtype_of(element); };

// Such as kDTypeOf<float>, which is DType::kFloat32.
template <Element T>
inline constexpr DType kDTypeOf = detail::dtype_of(static_cast<const T*>(nullptr));

}  // namespace funcol
