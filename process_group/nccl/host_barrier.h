#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace funcol::detail::nccl {

// A meeting of the ranks of a communicator that are on this host, which outlasts their group. Where
// they cannot meet, it has passed. One thread at a time calls it.
class HostBarrier {
 public:
  // For a communicator of one rank.
  HostBarrier() = default;
  // For the communicator of the whole group, or that of this rank and `peer`.
  HostBarrier(const Communicator& group, std::optional<int> peer);
  HostBarrier(HostBarrier&&) = default;
  ~HostBarrier();

  // Call `open` first. Unlike the constructor, it can wait for a lock that a stopped rank holds.
  void open();
  bool has_lost_a_rank() const;
  // This rank arrives with the first call. True once each has arrived or gone.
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
