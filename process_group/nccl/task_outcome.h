#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace funcol::detail::nccl {

// How a task ended. Held by the storage of the task's results, which may long outlive the task.
// Thread-safe.
class TaskOutcome {
 public:
  explicit TaskOutcome(size_t checks) : checks_pending_(checks) {}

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

 private:
  enum class State : uint8_t { kOpen, kSucceeded, kFailed };

  // Both seq_cst, since the engine tests them before it sleeps. `state_` publishes `error_`.
  std::atomic<size_t> checks_pending_;
  std::atomic<State> state_{State::kOpen};
  absl::Status error_;
};

using TaskOutcomeRef = std::shared_ptr<const TaskOutcome>;

}  // namespace funcol::detail::nccl
