#include "funcol/process_group/work.h"

#include <algorithm>

#include "base/deadline.h"
#include "base/status.h"
#include "runtime/callback_scope.h"
#include "runtime/device_queue.h"
#include "runtime/group_handle.h"
#include "runtime/observer.h"
#include "runtime/uncollected_errors.h"

namespace funcol {
namespace detail {
namespace {

// Reports its own lifetime to the observers, as a wait for `work`.
class ObservedWait {
 public:
  explicit ObservedWait(const Completion& work) : work_(Observer::any() ? &work : nullptr) {
    if (work_ != nullptr) [[unlikely]] {
      start_ = monotonic_now();
    }
  }
  ~ObservedWait() {
    if (work_ != nullptr) [[unlikely]] {
      Observer::tell_use(*work_, monotonic_now() - start_);
    }
  }

 private:
  const Completion* work_;
  absl::Duration start_;
};

// OK if this thread may block on the engine.
absl::Status check_can_wait(const Engine& engine) {
  if (engine.inherited()) return inherited_through_fork();
  if (!CallbackScope::active()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a continuation cannot wait for unfinished work, which may be queued behind it; use "
      "when_all, or return the future");
}

// A GPU rings no doorbell, so the caller polls the GPU at first, and then leaves polling to the
// watchdog.
bool wait_for_device(Engine& engine, const Completion& completion, absl::Duration limit,
                     const absl::FunctionRef<bool()>* interrupted) {
  constexpr absl::Duration kPollInterval = absl::Microseconds(10);
  const auto ready = [&] { return completion.ready(); };
  const Deadline deadline(limit);
  const Deadline polling(std::min(limit, absl::Milliseconds(1)));
  const Launch& launch = *completion.launch();
  do {
    // The end of the check may be all that the call lacks, and only a poll then publishes it.
    const bool unchecked = launch.awaits_ranks();
    launch.poll();
    engine.drive_until([&] { return ready() || unchecked != launch.awaits_ranks(); }, kPollInterval,
                       &completion);
  } while (!ready() && !polling.passed());
  return engine.drive_until(ready, deadline.remaining(), &completion, interrupted);
}

}  // namespace
}  // namespace detail

bool Work::ready() const {
  if (!completion_ || completion_->ready() || keep_alive_->engine().inherited()) return true;
  if (detail::CallbackScope::active()) return false;
  keep_alive_->engine().poll(completion_.get());
  if (completion_->launch() != nullptr) completion_->launch()->poll();
  return completion_->ready();
}

absl::Status Work::wait() const {
  if (completion_ && completion_->ready() && completion_->status().ok() &&
      !detail::Observer::any()) {
    return absl::OkStatus();
  }
  return wait_for(absl::InfiniteDuration());
}

absl::Status Work::wait_for(absl::Duration limit) const {
  absl::Status outcome = detail::wait_to_pass_on(*this, limit);
  if (!outcome.ok()) [[unlikely]] {
    detail::collect_error(outcome);
  }
  return outcome;
}

absl::Status Work::wait_for(absl::Duration limit, absl::FunctionRef<bool()> interrupted) const {
  bool gave_up = false;
  const auto ask = [&] { return gave_up = interrupted(); };
  const absl::FunctionRef<bool()> question = ask;
  absl::Status outcome = detail::wait_to_pass_on(*this, limit, &question);
  if (gave_up) return absl::CancelledError("the wait was interrupted, and the work goes on");
  if (!outcome.ok()) detail::collect_error(outcome);
  return outcome;
}

absl::Status Work::wait_on(Stream stream) const {
  if (!completion_ || completion_->launch() == nullptr) return wait();
  if (keep_alive_->engine().inherited()) return detail::inherited_through_fork();
  const auto launched = [this] { return completion_->ready() || completion_->enqueued(); };
  if (const detail::ObservedWait observed(*completion_); !launched()) {
    FUNCOL_RETURN_IF_ERROR(detail::check_can_wait(keep_alive_->engine()));
    keep_alive_->engine().drive_until(launched, absl::InfiniteDuration(), completion_.get());
  }
  if (!completion_->enqueued() || (completion_->ready() && !completion_->status().ok()))
    return wait();
  FUNCOL_ASSIGN_OR_RETURN(const bool ordered, completion_->launch()->order(stream));
  return ordered ? absl::OkStatus() : wait();
}

namespace detail {

absl::Status wait_to_pass_on(const Work& work, absl::Duration limit,
                             const absl::FunctionRef<bool()>* interrupted) {
  const Completion* completion = WorkAccess::completion(work).get();
  const KeepAlive* keep_alive = WorkAccess::keep_alive(work).get();
  if (completion == nullptr) return empty_work_error();
  const ObservedWait observed(*completion);
  if (!completion->ready()) {
    Engine& engine = keep_alive->engine();
    FUNCOL_RETURN_IF_ERROR(check_can_wait(engine));
    const bool finished = completion->launch() != nullptr
                              ? wait_for_device(engine, *completion, limit, interrupted)
                              : engine.drive_until([=] { return completion->ready(); }, limit,
                                                   completion, interrupted);
    if (!finished) {
      return absl::DeadlineExceededError(
          text("the work has not finished within ", limit, ", and goes on"));
    }
  }
  if (completion->status().ok() || keep_alive == nullptr) return completion->status();
  return keep_alive->engine().tell(completion->status());
}

absl::Status empty_work_error() {
  return absl::FailedPreconditionError("the future is empty: it was moved from, or never set");
}

absl::Status inherited_through_fork() {
  return absl::FailedPreconditionError(
      "this process was forked from the rank that owns the group, and cannot use it");
}

Work finished_work(absl::Status status, std::unique_ptr<Completion> completion) {
  auto finished = Ref<Completion>::adopt(completion ? completion.release() : new Completion);
  finished->finish(std::move(status));
  return WorkAccess::make(std::move(finished), nullptr);
}

}  // namespace detail
}  // namespace funcol
