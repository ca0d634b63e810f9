#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>

namespace funcol::detail::nccl {

// How a task ended. Held by the storage of the task's results, which may long outlive the task.
// Thread-safe.
class TaskOutcome {
 public:
  // Whether all ranks are known to have made the call, and the calls that its inputs come from.
  bool checked() const { return checked_.load(); }
  void note_checked() { checked_.store(true); }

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

 private:
  enum class State : uint8_t { kOpen, kSucceeded, kFailed };

  // Both seq_cst, since the engine tests them before it sleeps. `state_` publishes `error_`.
  std::atomic<bool> checked_{false};
  std::atomic<State> state_{State::kOpen};
  absl::Status error_;
};

using TaskOutcomeRef = std::shared_ptr<const TaskOutcome>;

}  // namespace funcol::detail::nccl
