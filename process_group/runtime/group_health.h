#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/rank_error.h"
#include "transport/backend.h"

namespace funcol::detail {

// The first cause of a group's failure that this rank saw. Any thread may call it.
class GroupHealth {
 public:
  // The group also fails with `scope`, if there is one.
  GroupHealth(Membership& membership, const Membership* scope, RankError& plight, int world_rank)
      : membership_(membership), scope_(scope), rank_error_(plight), world_rank_(world_rank) {}

  bool failed() const { return failed_.load() || announcer() != nullptr; }
  absl::Status status();
  // Fails the group on all ranks. If it has failed already, the earlier cause stays.
  void fail(const absl::Status& cause);

 private:
  const Membership* announcer() const {
    if (membership_.failure_announced()) return &membership_;
    return scope_ != nullptr && scope_->failure_announced() ? scope_ : nullptr;
  }
  void record(const absl::Status& cause);

  Membership& membership_;
  const Membership* scope_;
  RankError& rank_error_;
  int world_rank_;
  std::mutex mutex_;
  absl::Status cause_;
  std::shared_ptr<const RememberedError> remembered_;
  // seq_cst, since threads test it before they sleep on the doorbell.
  std::atomic<bool> failed_{false};
};

}  // namespace funcol::detail
