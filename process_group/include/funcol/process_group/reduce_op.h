#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <iosfwd>
#include <string_view>

#include "funcol/process_group/dtype.h"

namespace funcol {

// "sum", "avg", "product", "min", "max", "band", "bor", "bxor".
std::string_view to_string(ReduceOp op);
// The inverse of to_string, for command lines and files. The error lists the names.
absl::StatusOr<ReduceOp> parse_reduce_op(std::string_view name);
std::ostream& operator<<(std::ostream& out, ReduceOp op);

// kInvalidArgument for a bitwise op on floats, avg on bool, any op on float8, and any op but sum,
// avg and product on a complex dtype.
absl::Status check_reduction(DType dtype, ReduceOp op);

}  // namespace funcol
