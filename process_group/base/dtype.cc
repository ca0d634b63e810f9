#include "funcol/process_group/dtype.h"

#include <ostream>

#include "base/dtype_dispatch.h"
#include "base/half.h"
#include "base/named_values.h"

namespace funcol {

std::string_view to_string(DType dtype) {
  switch (dtype) {
#define FUNCOL_ROW(enumerator, Type, kind, name) \
  case DType::enumerator:                        \
    return name;
    FUNCOL_DTYPE_TABLE(FUNCOL_ROW)
#undef FUNCOL_ROW
  }
  return "invalid";
}

absl::StatusOr<DType> parse_dtype(std::string_view name) {
  return detail::value_named<DType>(name, detail::kAllDTypes, "dtype");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

Float16 Float16::from(float value) { return {detail::narrow_float16(value)}; }
Float16::operator float() const { return detail::widen_float16(bits); }

BFloat16 BFloat16::from(float value) { return {detail::narrow_bfloat16(value)}; }
BFloat16::operator float() const { return detail::widen_bfloat16(bits); }

}  // namespace funcol
