#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "funcol/future.h"
#include "funcol/process_group/process_group.h"
#include "funcol/process_group/source_location.h"
#include "funcol/tensor.h"

namespace funcol {
namespace detail {
struct TraceState;
class Tracer;
}  // namespace detail

// A tensor in a trace: an input from outside it, or a result of one of its calls.
struct TracedValue {
  friend bool operator==(const TracedValue&, const TracedValue&) = default;

  // Empty for an input.
  std::optional<size_t> call;
  // Among the trace's inputs, or among that call's results.
  size_t index = 0;
  DType dtype = DType::kFloat32;
  // Empty if the shape was not yet known when the trace was taken.
  std::optional<std::vector<int64_t>> shape;
};

// One call, as the tracing rank made it.
struct TracedCall {
  // Such as "all_reduce". A step of a plan has its collective's name, or "local".
  std::string name;
  // As in error messages: "float32[4, 8], sum".
  std::string arguments;
  SourceLocation where = SourceLocation::current();
  // The group's name: for a mesh, its dims joined by "+".
  std::string group;
  // The group's members, as ranks of the world.
  std::shared_ptr<const std::vector<int>> ranks;
  // False for a message, and for a call in a group of one, such as a plan's local step.
  bool collective = true;
  std::vector<TracedValue> operands;
  std::vector<TracedValue> results;
  // To other ranks. A piece counts once for each rank that gets it, and an all-reduce as a
  // reduce-scatter and an all-gather.
  int64_t bytes_sent = 0;

  // If the result was waited for within the scope: how many calls had been made at the first wait.
  std::optional<size_t> waited_after;
  // How long waits for the result blocked.
  absl::Duration blocked;
};

// The sums of the calls on one group.
struct GroupTotals {
  friend bool operator==(const GroupTotals&, const GroupTotals&) = default;

  std::string group;
  int64_t calls = 0;
  int64_t bytes_sent = 0;
};

struct ReplayOptions {
  // On a GPU, replaces the stream of each traced call.
  Stream stream = {};
};

// The calls that one thread made within a TraceScope. It is an immutable value that any thread may
// use. It keeps their groups alive, and no tensor's storage.
class Trace {
 public:
  // There is no move, so that no trace is ever empty.
  Trace(const Trace&) = default;
  Trace& operator=(const Trace&) = default;
  ~Trace() = default;

  // In call order. Spans are good as long as this trace is.
  absl::Span<const TracedCall> calls() const;
  // The operands that no traced call made, in the order of their first use.
  absl::Span<const TracedValue> inputs() const;
  // The calls whose results were neither waited for nor used by another call.
  std::vector<size_t> unwaited() const;
  // The time spent in all waits.
  absl::Duration blocked() const;
  // For each group that has several ranks, in the order of first use.
  std::vector<GroupTotals> totals() const;

  // Makes the calls again without blocking, on tensors of the dtypes and shapes of `inputs()`, and
  // gives each call's results. All ranks must replay. What the program did to a result between
  // calls is no part of the trace, so such a tensor is one of the inputs. Calls on a
  // ProcessGroup's own buffers cannot be replayed.
  absl::StatusOr<std::vector<Future<std::vector<Tensor>>>> replay(
      absl::Span<const Tensor> inputs, const ReplayOptions& options = {}) const;

 private:
  friend class detail::Tracer;
  explicit Trace(std::shared_ptr<const detail::TraceState> state);

  std::shared_ptr<const detail::TraceState> state_;
};

// Captures the calls and waits of the thread that makes it, until it is destroyed, which that
// thread must do. Scopes may nest, and each then sees the calls.
class TraceScope {
 public:
  TraceScope();
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

  // What has been captured so far.
  Trace trace() const;

 private:
  std::unique_ptr<detail::Tracer> tracer_;
};

// Compares two ranks' traces on the groups that hold both. Empty if they agree, and otherwise the
// first pair of calls that differ, in words.
std::optional<std::string> first_difference(const Trace& left, const Trace& right);

// Compares the traces of all ranks of `group`. Each rank calls with its own trace and blocks until
// all have. A difference is kFailedPrecondition on every rank, and the group stays usable.
absl::Status compare_traces(const Trace& trace, const ProcessGroup& group,
                            SourceLocation where = SourceLocation::current());

// A line for each call and each wait, and then the totals.
std::string to_string(const Trace& trace);
std::ostream& operator<<(std::ostream& out, const Trace& trace);

}  // namespace funcol
