#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace funcol::detail::nccl {

// A barrier among a communicator's ranks on this host, which works even after their group is
// destroyed. A barrier that cannot be opened counts as passed. Not thread-safe.
class HostBarrier {
 public:
  // For a communicator of one rank.
  HostBarrier() = default;
  // For the whole group's communicator, or for the communicator of this rank and `peer`.
  HostBarrier(const Communicator& group, std::optional<int> peer);
  HostBarrier(HostBarrier&&) = default;
  ~HostBarrier();

  // Call `open` first. It is separate from the constructor because it can block on a lock that a
  // stopped rank holds.
  void open();
  bool has_lost_a_rank() const;
  // The first call marks this rank's arrival. Returns true once every rank has arrived or gone.
  bool passed();

 private:
  bool has_gone(int rank) const { return members_->presence(rank) != Presence::kPresent; }

  std::weak_ptr<Engine> weak_engine_;
  uint64_t key_ = 0;
  std::vector<int> world_ranks_;
  int rank_ = 0;

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Membership> members_;
  std::unique_ptr<Transfer> arrival_;
  // Null unless the barrier is open.
  std::unique_ptr<Channel> channel_;
};

}  // namespace funcol::detail::nccl
