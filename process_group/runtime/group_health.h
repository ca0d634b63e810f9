#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/rank_error.h"
#include "transport/control_plane.h"

namespace funcol::detail {

// The first cause of a group's failure that this rank saw. Any thread may call it.
class GroupHealth {
 public:
  // The group also fails when a failure is announced in `scope` or `world`, which may be null.
  GroupHealth(GroupControl& group, const GroupControl* scope, const GroupControl* world,
              RankError& rank_error, int world_rank)
      : group_(group),
        scope_(scope),
        world_(world),
        rank_error_(rank_error),
        world_rank_(world_rank) {}

  bool failed() const { return failed_.load() || announcer() != nullptr; }
  absl::Status status(Publish when = Publish::kAtOnce);
  // Fails the group on all ranks. If the group has failed already, the earlier cause stays.
  void fail(const absl::Status& cause, Publish when = Publish::kAtOnce);

 private:
  const GroupControl* announcer() const {
    if (group_.failure_announced()) return &group_;
    if (scope_ != nullptr && scope_->failure_announced()) return scope_;
    return world_ != nullptr && world_->failure_announced() ? world_ : nullptr;
  }
  void record(const absl::Status& cause, Publish when);

  GroupControl& group_;
  const GroupControl* scope_;
  const GroupControl* world_;
  RankError& rank_error_;
  int world_rank_;
  std::mutex mutex_;
  absl::Status cause_;
  // The cause has yet to be published as the rank's error.
  bool withheld_ = false;
  std::shared_ptr<const RememberedError> remembered_;
  // seq_cst, since threads test the flag before they sleep on the doorbell.
  std::atomic<bool> failed_{false};
};

}  // namespace funcol::detail
