// The checks of arguments that every layer shares.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/call.h"
#include "funcol/process_group/dtype.h"

namespace funcol::detail {

// The error that the caller of a refused call gets, given what was wrong with its arguments.
absl::Status refuse(const Call& call, const absl::Status& reason);

absl::Status check_rank(std::string_view role, int rank, int size);
absl::Status check_dtype(DType dtype);
absl::Status check_cast(DType from, DType to);
// For a reduction that has a premultiplier.
absl::Status check_premultiplied(DType dtype, ReduceOp op);
absl::Status check_timeout(const std::optional<absl::Duration>& timeout);
// For a pointer to at least one element.
absl::Status check_pointer(const void* data, DType dtype);
// Checks that the option `name` has a length for each of `size` ranks, none negative. Returns the
// sum of the lengths.
absl::StatusOr<int64_t> check_lengths(std::string_view name, absl::Span<const int64_t> lengths,
                                      int size);

}  // namespace funcol::detail
