#include "base/checks.h"

#include "base/dtype_dispatch.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/process_group/reduce_op.h"

namespace funcol::detail {

absl::Status refuse(const Call& call, const absl::Status& reason) {
  if (reason.ok()) return reason;
  return with_context(reason,
                      text(call.name.text, " at ", call.where.file(), ":", call.where.line()));
}

absl::Status check_rank(std::string_view role, int rank, int size) {
  if (rank >= 0 && rank < size) return absl::OkStatus();
  return invalid("the ", role, ", ", rank, ", is not a rank of this group of ", size);
}

absl::Status check_dtype(DType dtype) {
  if (element_size(dtype) != 0) return absl::OkStatus();
  return invalid(static_cast<int>(dtype), " is not a DType");
}

absl::Status check_cast(DType from, DType to) {
  FUNCOL_RETURN_IF_ERROR(check_dtype(to));
  const auto castable = [](DType dtype) { return is_floating_point(dtype) && !is_float8(dtype); };
  if (from == to || (castable(from) && castable(to))) return absl::OkStatus();
  return invalid("cannot cast ", from, " to ", to, ": both must be floats of 16 bits or more");
}

absl::Status check_premultiplied(DType dtype, ReduceOp op) {
  if (op != ReduceOp::kSum) return invalid("a premultiplier goes with sum, and not with ", op);
  if (is_floating_point(dtype) || is_complex(dtype)) return check_reduction(dtype, op);
  return invalid("a premultiplier needs a float or complex dtype, and not ", dtype);
}

absl::Status check_timeout(const std::optional<absl::Duration>& timeout) {
  if (!timeout || *timeout > absl::ZeroDuration()) return absl::OkStatus();
  return invalid("the timeout, ", *timeout, ", is not positive");
}

absl::Status check_pointer(const void* data, DType dtype) {
  if (data == nullptr) return invalid("the data pointer is null");
  if (reinterpret_cast<uintptr_t>(data) % element_alignment(dtype) == 0) return absl::OkStatus();
  return invalid("the data pointer, ", data, ", is not aligned for ", dtype);
}

absl::StatusOr<int64_t> check_lengths(std::string_view name, absl::Span<const int64_t> lengths,
                                      int size) {
  if (lengths.size() != static_cast<size_t>(size)) {
    return invalid(name, " has ", lengths.size(), " entries for a group of ", size);
  }
  int64_t sum = 0;
  for (const int64_t length : lengths) {
    if (length < 0) return invalid(name, " ", bracketed(lengths), " has a negative entry");
    if (__builtin_add_overflow(sum, length, &sum)) {
      return invalid("the sum of ", name, " ", bracketed(lengths), " overflows");
    }
  }
  return sum;
}

}  // namespace funcol::detail
