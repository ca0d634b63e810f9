#include "runtime/group_health.h"

#include <utility>

#include "base/log.h"
#include "base/status.h"

namespace funcol::detail {

absl::Status GroupHealth::status(Publish when) {
  if (!failed()) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  if (cause_.ok()) {
    const GroupControl* source = announcer();
    record(source->announced_failure(), when);
    // A group between two meshes has ranks outside its scope, which learn of it only from the
    // group.
    if (source == scope_) group_.announce_failure(cause_);
  }
  // Another of the group's queues, which held only refused calls, may have found the failure.
  if (when == Publish::kAtOnce && std::exchange(withheld_, false))
    rank_error_.publish_withheld(cause_);
  return cause_;
}

void GroupHealth::fail(const absl::Status& cause, Publish when) {
  const std::lock_guard lock(mutex_);
  if (!cause_.ok()) return;
  const GroupControl* earlier = announcer();
  record(earlier != nullptr ? earlier->announced_failure() : cause, when);
  group_.announce_failure(cause_);
}

void GroupHealth::record(const absl::Status& cause, Publish when) {
  cause_ = cause;
  withheld_ = when != Publish::kAtOnce;
  remembered_ = rank_error_.remember(cause);
  rank_error_.record(cause, when);
  failed_.store(true);
  log(LogLevel::kError, world_rank_, text(cause));
}

}  // namespace funcol::detail
