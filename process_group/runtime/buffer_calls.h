// What ProcessGroup's calls on the caller's own memory have in common.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "base/checks.h"
#include "base/status.h"
#include "funcol/process_group/detail/work_access.h"
#include "funcol/process_group/process_group.h"
#include "runtime/collective.h"
#include "runtime/operation.h"

namespace funcol::detail {

inline int64_t bytes_of(const ConstBuffer& buffer) {
  return buffer.count * element_size(buffer.dtype);
}

inline DenseArray dense(const ConstBuffer& buffer) {
  return {static_cast<std::byte*>(const_cast<void*>(buffer.data))};
}

inline absl::Status check_buffer(std::string_view role, const ConstBuffer& buffer) {
  absl::Status status = check_dtype(buffer.dtype);
  if (status.ok() && (buffer.count < 0 || buffer.count > INT64_MAX / element_size(buffer.dtype))) {
    status = invalid(buffer.count, " is not a valid count");
  }
  if (status.ok() && buffer.count > 0) status = check_pointer(buffer.data, buffer.dtype);
  return status.ok() ? status : with_context(status, text("the ", role));
}

// The buffers of one call have one device and one dtype.
inline absl::Status check_alike(std::string_view first_role, const ConstBuffer& first,
                                std::string_view role, const ConstBuffer& buffer) {
  if (first.device != buffer.device) {
    return invalid("the ", first_role, " is on ", first.device, " but the ", role, " is on ",
                   buffer.device);
  }
  if (first.dtype == buffer.dtype) return absl::OkStatus();
  return invalid("the ", first_role, " is ", first.dtype, " but the ", role, " is ", buffer.dtype);
}

inline absl::Status forbidden_overlap() {
  return invalid("the input and the output overlap in a way that this call does not allow");
}

// Lets a backend take its path for small calls. `output` is null on a rank that has no output.
inline void mark_pieces_equal(Transfer& transfer, int64_t piece_bytes, const ConstBuffer* output) {
  if (!transfer.device.is_cpu()) return;
  transfer.piece_bytes = piece_bytes;
  transfer.result_data = output != nullptr ? dense(*output).data : nullptr;
}

// The request for `op`, which has a `check` of its arguments.
template <class Op>
Request checked(std::unique_ptr<Op> op, Route route = {}) {
  absl::Status verdict = refuse(op->call(), op->check());
  return {std::move(op), std::move(verdict), route};
}

// Holds `owner` until `work` has finished, and returns `work`.
inline Work holding(const std::shared_ptr<const void>& owner, Work work) {
  if (owner != nullptr) WorkAccess::completion(work)->on_ready([owner] {});
  return work;
}

// An all-to-all whose options give counts.
Work start_with_counts(const ProcessGroup& group, const Call& call, const ConstBuffer& input,
                       const ConstBuffer& output, const BufferAllToAllOptions& options);

}  // namespace funcol::detail
