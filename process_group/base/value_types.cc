// Defines what the public headers declare for Device, DType and ReduceOp.
#include <cmath>
#include <ostream>

#include "base/checks.h"
#include "base/dtype_dispatch.h"
#include "base/half.h"
#include "base/standard_arithmetic.h"
#include "base/status.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/reduce_op.h"

namespace funcol {
namespace {

constexpr std::string_view kOpNames[] = {"sum", "avg",  "product", "min",
                                         "max", "band", "bor",     "bxor"};
static_assert(std::size(kOpNames) == detail::kAllReduceOps.size());

// The member of `values` whose to_string is `name`. `what` is such as "dtype", for the error.
template <class Enum>
absl::StatusOr<Enum> value_named(std::string_view name, absl::Span<const Enum> values,
                                 std::string_view what) {
  std::string choices;
  for (const Enum value : values) {
    if (to_string(value) == name) return value;
    choices.append(choices.empty() ? "" : ", ").append(to_string(value));
  }
  return detail::invalid("unknown ", what, " \"", name, "\"; the choices are ", choices);
}

}  // namespace

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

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
  return value_named<DType>(name, detail::kAllDTypes, "dtype");
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

Float16 Float16::from(float value) {
  // Only a subnormal result is rounded by the processor, and so depends on the thread's mode.
  if (std::abs(value) >= 0x1p-14F || value == 0) return {detail::narrow_float16(value)};
  const detail::StandardArithmetic arithmetic;
  // Volatile, so that the compiler keeps the rounding between the two changes of mode.
  const volatile float operand = value;
  const volatile uint16_t rounded = detail::narrow_float16(operand);
  return {rounded};
}
Float16::operator float() const { return detail::widen_float16(bits); }

BFloat16 BFloat16::from(float value) { return {detail::narrow_bfloat16(value)}; }
BFloat16::operator float() const { return detail::widen_bfloat16(bits); }

std::string_view to_string(ReduceOp op) {
  const auto index = static_cast<size_t>(op);
  return index < std::size(kOpNames) ? kOpNames[index] : "invalid";
}

absl::StatusOr<ReduceOp> parse_reduce_op(std::string_view name) {
  return value_named<ReduceOp>(name, detail::kAllReduceOps, "reduce op");
}

std::ostream& operator<<(std::ostream& out, ReduceOp op) { return out << to_string(op); }

namespace {

[[gnu::noinline]] absl::Status check_any_reduction(DType dtype, ReduceOp op) {
  using detail::invalid;
  if (op > ReduceOp::kBitXor) return invalid(static_cast<int>(op), " is not a ReduceOp");
  FUNCOL_RETURN_IF_ERROR(detail::check_dtype(dtype));
  if (is_float8(dtype)) return invalid(dtype, " can be moved but not reduced");
  if (is_complex(dtype) && (op == ReduceOp::kMin || op == ReduceOp::kMax)) {
    return invalid(op, " does not apply to ", dtype, ", whose values have no order");
  }
  if (op >= ReduceOp::kBitAnd && (is_floating_point(dtype) || is_complex(dtype))) {
    return invalid("the bitwise op ", op, " does not apply to ", dtype);
  }
  if (op == ReduceOp::kAvg && dtype == DType::kBool) return invalid("avg does not apply to bool");
  return absl::OkStatus();
}

}  // namespace

absl::Status check_reduction(DType dtype, ReduceOp op) {
  // Spares most small calls the general checks. Only float8, of one byte, has no sum.
  if (op == ReduceOp::kSum && element_size(dtype) > 1) return absl::OkStatus();
  return check_any_reduction(dtype, op);
}

}  // namespace funcol
