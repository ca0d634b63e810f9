// What is kept of a call. Recording a call that succeeds allocates nothing.
#pragma once

#include <absl/status/status.h>
#include <absl/types/span.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "funcol/process_group/source_location.h"
#include "transport/group_spec.h"
#include "transport/transfer.h"

namespace funcol::detail {

// The first of a call's operands, which stands for them all.
struct TensorMeta {
  void set(size_t operands, DType first_dtype, absl::Span<const int64_t> shape, int64_t all_bytes) {
    count = static_cast<uint32_t>(operands);
    dtype = first_dtype;
    ndim = static_cast<uint8_t>(shape.size());
    for (size_t dim = 0; dim < lengths.size(); ++dim) {
      if (dim < shape.size()) lengths[dim] = shape[dim];
    }
    bytes = all_bytes;
  }

  uint32_t count = 0;
  DType dtype = DType::kUInt8;
  uint8_t ndim = 0;
  std::array<int64_t, 4> lengths{};
  int64_t bytes = 0;
};

// What the runtime notes while a call is queued.
struct CallProgress {
  // In place of the fingerprint of a message that waits for its counterpart, and matches any.
  static constexpr uint64_t kUnmatched = 0;

  void note_begun(const Transfer& first) {
    begun = true;
    fingerprint = first.fingerprint;
    pattern = first.pattern;
    op = first.op;
    root = first.root;
  }

  // The call's place among all of this rank's calls, and among its queue's. Both count from 1.
  uint64_t sequence = 0;
  uint64_t number = 0;
  // Since the Unix epoch.
  int64_t called_ns = 0;
  uint64_t fingerprint = 0;
  bool begun = false;
  Pattern pattern = Pattern::kBarrier;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
};

// When a thread was first and last seen blocked in a call, since the Unix epoch.
struct WaitInterval {
  int64_t from_ns = 0;
  int64_t until_ns = 0;
};

// The queue that a call is in.
struct CallOrigin {
  friend bool operator==(const CallOrigin&, const CallOrigin&) = default;

  std::shared_ptr<const GroupSpec> group;
  // A message's ends, as ranks of the world. A receive that has yet to find its sender has none.
  int sender = kNobody;
  int receiver = kNobody;
};

struct CallRecord {
  // Sets all but the operands and `finished_ns`.
  void fill_success(const CallOrigin& call_origin, const char* call_name, SourceLocation call_place,
                    const CallProgress& call_progress) {
    name = call_name;
    where = call_place;
    if (origin != call_origin) origin = call_origin;
    progress = call_progress;
    outcome = absl::StatusCode::kOk;
    refused = false;
    tag = 0;
    waited.reset();
    if (!arguments.empty()) arguments.clear();
  }

  const char* name = nullptr;
  SourceLocation where = SourceLocation::current();
  CallOrigin origin;
  CallProgress progress;
  TensorMeta operands;
  // 0 while the call is pending.
  int64_t finished_ns = 0;
  absl::StatusCode outcome = absl::StatusCode::kOk;
  bool refused = false;
  int tag = 0;
  std::optional<WaitInterval> waited;
  // Empty if the call succeeded.
  std::string arguments;
};

}  // namespace funcol::detail
