#pragma once

#include <absl/status/statusor.h>
#include <absl/time/clock.h>

#include <map>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "workload/call.h"
#include "workload/program/plan.h"
#include "workload/program/reference.h"

namespace funcol::tools {

// The futures of earlier steps that later steps still need.
using Futures = std::map<int, Pending>;

// One rank's part in one step, with its inputs and expected results made ahead, so that calls can
// follow each other closely.
class Action {
 public:
  virtual ~Action() = default;

  // Makes the call as if from `where`, and returns its future if it has one.
  virtual std::optional<Pending> start(const ProcessGroup& group, const Futures& earlier,
                                       SourceLocation where) = 0;
  // Blocks without checking anything, and returns the status of each future or Work.
  virtual std::vector<absl::Status> wait() = 0;
  // Waits, checks the results and the inputs, and overwrites the inputs.
  virtual absl::Status finish() = 0;
  // In place of `finish`, after `wait` has returned an error: checks the tensors that did arrive.
  virtual absl::Status check_arrivals() { return absl::OkStatus(); }
  // For after the last step, if `finish` succeeded: the results must still be right.
  virtual absl::Status check_again() = 0;
  // Before `start`: the memory that the call will read for its first input, if there is any.
  virtual absl::Span<const std::byte> input_memory() = 0;
};

// The action refers to `plan` and `reference`.
absl::StatusOr<std::unique_ptr<Action>> make_action(const Plan& plan, Reference& reference,
                                                    int step_index, int rank, Device device);

// What make_action works out for either kind of action.
struct RankCall {
  Collective collective;
  const Part& part;
  const Role& role;
  CallArguments arguments;
  Stream result_stream;
  // For each result, if the rank waits or the call is on buffers. Null for a meta result.
  std::vector<const Array*> expected = {};
};

absl::StatusOr<std::unique_ptr<Action>> make_tensor_action(RankCall call, const Plan& plan,
                                                           int rank);
absl::StatusOr<std::unique_ptr<Action>> make_buffer_action(RankCall call);

// What comes before the blocking wait on a Future or a Work. The call's timeout ends the polling.
template <class Handle>
void await_readiness(const Handle& handle, Waiting waiting) {
  constexpr absl::Duration kInterval = absl::Microseconds(100);
  if (waiting == Waiting::kPoll) {
    while (!handle.ready()) absl::SleepFor(kInterval);
  } else if (waiting == Waiting::kWaitFor) {
    while (!handle.wait_for(kInterval).ok() && !handle.ready()) {
    }
  }
}

// Waits in the given way, which is not kNever.
template <class T>
typename Future<T>::Outcome wait_as(Future<T>& future, Waiting waiting, Stream stream) {
  await_readiness(future, waiting);
  if (waiting == Waiting::kWaitOn) return future.wait_on(stream);
  if (waiting == Waiting::kTake) return std::move(future).wait();
  if (waiting != Waiting::kThen) return future.wait();
  if constexpr (std::is_void_v<T>) {
    return future.then([] {}).wait();
  } else {
    return future.then([](T value) { return value; }).wait();
  }
}

}  // namespace funcol::tools
