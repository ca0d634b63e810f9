#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <mutex>

#include "runtime/backend.h"

namespace funcol::detail {

// The first cause of a group's failure that this rank saw. Any thread may call it.
class GroupHealth {
 public:
  GroupHealth(Membership& membership, int world_rank)
      : membership_(membership), world_rank_(world_rank) {}

  bool failed() const { return failed_.load() || membership_.failure_announced(); }
  absl::Status status();
  // Fails the group on all ranks. If it has failed already, the earlier cause stays.
  void fail(const absl::Status& cause);

 private:
  void record(const absl::Status& cause);

  Membership& membership_;
  int world_rank_;
  std::mutex mutex_;
  absl::Status cause_;
  // seq_cst, since threads test it before they sleep on the doorbell.
  std::atomic<bool> failed_{false};
};

}  // namespace funcol::detail
