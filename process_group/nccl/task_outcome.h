#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace funcol::detail {
class OpQueue;
}  // namespace funcol::detail

namespace funcol::detail::nccl {

class Dispatcher;

// How a task ended. Held by the storage of the task's results, which may long outlive the task.
// Thread-safe.
class TaskOutcome {
 public:
  TaskOutcome(size_t checks, const OpQueue* only_queue, std::weak_ptr<Dispatcher> owner)
      : queue(only_queue), dispatcher(std::move(owner)), checks_pending_(checks) {}

  // Whether all of the task's checks have ended. A failing check settles the outcome first.
  bool checked() const { return checks_pending_.load() == 0; }
  void note_check_ended() { checks_pending_.fetch_sub(1); }

  bool settled() const { return state_.load() != State::kOpen; }
  bool failed() const { return state_.load() == State::kFailed; }
  bool succeeded() const { return state_.load() == State::kSucceeded; }
  // OK until the outcome is settled.
  absl::Status error() const { return failed() ? error_ : absl::OkStatus(); }

  // Only the first outcome counts. Call from one thread at a time.
  void settle(const absl::Status& outcome) {
    if (settled()) return;
    error_ = outcome;
    state_.store(outcome.ok() ? State::kSucceeded : State::kFailed);
  }

  // The host queue of a task with one part, and otherwise null. Only for comparing.
  const OpQueue* const queue;
  const std::weak_ptr<Dispatcher> dispatcher;

 private:
  enum class State : uint8_t { kOpen, kSucceeded, kFailed };

  // Both seq_cst, since the engine tests them before it sleeps. `state_` publishes `error_`.
  std::atomic<size_t> checks_pending_;
  std::atomic<State> state_{State::kOpen};
  absl::Status error_;
};

using TaskOutcomeRef = std::shared_ptr<const TaskOutcome>;
using TaskOutcomes = absl::InlinedVector<TaskOutcomeRef, 1>;

}  // namespace funcol::detail::nccl
