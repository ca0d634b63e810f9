#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>

namespace funcol::detail::nccl {

// How a task ends, for the storage of its results, which may long outlive it. Thread-safe.
class TaskOutcome {
 public:
  // All ranks are known to have made the call, with inputs that are themselves certain.
  bool checked() const { return checked_.load(); }
  void note_checked() { checked_.store(true); }

  bool settled() const { return state_.load() != State::kOpen; }
  bool failed() const { return state_.load() == State::kFailed; }
  bool succeeded() const { return state_.load() == State::kSucceeded; }
  // OK until the outcome is settled.
  absl::Status error() const { return failed() ? error_ : absl::OkStatus(); }

  // One thread at a time. The first outcome stays.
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
