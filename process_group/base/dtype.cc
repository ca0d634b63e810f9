#include "funcol/process_group/dtype.h"

#include <ostream>

#include "base/half.h"
#include "base/named_values.h"

namespace funcol {
namespace {

constexpr std::string_view kDTypeNames[] = {"bool",    "uint8",       "int8",       "int32",
                                            "int64",   "float16",     "bfloat16",   "float32",
                                            "float64", "float8_e4m3", "float8_e5m2"};

}  // namespace

std::string_view to_string(DType dtype) { return detail::name_of(dtype, kDTypeNames); }

absl::StatusOr<DType> parse_dtype(std::string_view name) {
  return detail::value_named<DType>(name, kDTypeNames, "dtype");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

Float16 Float16::from(float value) { return {detail::narrow_float16(value)}; }
Float16::operator float() const { return detail::widen_float16(bits); }

BFloat16 BFloat16::from(float value) { return {detail::narrow_bfloat16(value)}; }
BFloat16::operator float() const { return detail::widen_bfloat16(bits); }

}  // namespace funcol
