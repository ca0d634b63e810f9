#include "funcol/process_group/work.h"

#include "base/status.h"
#include "runtime/anchor.h"
#include "runtime/callback_scope.h"

namespace funcol {

bool Work::ready() const {
  if (!completion_ || completion_->ready() || anchor_->engine().inherited()) return true;
  if (!detail::CallbackScope::active()) anchor_->engine().poll();
  return completion_->ready();
}

absl::Status Work::wait() const { return wait_for(absl::InfiniteDuration()); }

absl::Status Work::wait_for(absl::Duration limit) const {
  if (!completion_) return detail::empty_work_error();
  if (!completion_->ready()) {
    detail::Engine& engine = anchor_->engine();
    if (engine.inherited()) return detail::inherited_through_fork();
    if (detail::CallbackScope::active()) {
      return absl::FailedPreconditionError(
          "a continuation cannot wait for unfinished work, which may be queued behind it; use "
          "when_all, or return the future");
    }
    if (!engine.drive_until([this] { return completion_->ready(); }, limit)) {
      return absl::DeadlineExceededError(
          detail::text("the work has not finished within ", limit, ", and goes on"));
    }
  }
  return completion_->status();
}

absl::Status Work::wait_on(Stream /*stream*/) const { return wait(); }

namespace detail {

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
