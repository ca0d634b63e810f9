// Dtypes as text. DType itself, its element types and element_size are in enums.h.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <iosfwd>
#include <string_view>

#include "funcol/process_group/enums.h"

namespace funcol {

// "bool", "uint8", ..., "bfloat16", "float32", "float64", "float8_e4m3", "float8_e5m2",
// "complex64", "complex128".
std::string_view to_string(DType dtype);
// The inverse of to_string, for command lines and files. The error lists the names.
absl::StatusOr<DType> parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace funcol
