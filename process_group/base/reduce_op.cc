#include "funcol/process_group/reduce_op.h"

#include <ostream>

#include "base/dtype_dispatch.h"
#include "base/named_values.h"

namespace funcol {
namespace {

constexpr std::string_view kOpNames[] = {"sum", "avg",  "product", "min",
                                         "max", "band", "bor",     "bxor"};
static_assert(std::size(kOpNames) == detail::kAllReduceOps.size());

}  // namespace

std::string_view to_string(ReduceOp op) {
  const auto index = static_cast<size_t>(op);
  return index < std::size(kOpNames) ? kOpNames[index] : "invalid";
}

absl::StatusOr<ReduceOp> parse_reduce_op(std::string_view name) {
  return detail::value_named<ReduceOp>(name, detail::kAllReduceOps, "reduce op");
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) { return out << to_string(op); }

absl::Status check_reduction(DType dtype, ReduceOp op) {
  using detail::invalid;
  if (op > ReduceOp::kBitXor) return invalid(static_cast<int>(op), " is not a ReduceOp");
  if (element_size(dtype) == 0) return invalid(static_cast<int>(dtype), " is not a DType");
  if (is_float8(dtype)) return invalid(dtype, " can be moved but not reduced");
  if (op >= ReduceOp::kBitAnd && is_floating_point(dtype)) {
    return invalid("the bitwise op ", op, " does not apply to ", dtype);
  }
  if (op == ReduceOp::kAvg && dtype == DType::kBool) return invalid("avg does not apply to bool");
  return absl::OkStatus();
}

}  // namespace funcol
