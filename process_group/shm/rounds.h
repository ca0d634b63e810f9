#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/prefetch.h"
#include "shm/host.h"
#include "shm/segment.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// The only way in which ranks synchronise: in each round, every rank posts a message and reads
// everyone's. Two slots for each rank suffice, since a rank posts round r + 2 only after all ranks
// have posted r + 1, and so have finished with round r.
class Rounds {
 public:
  Rounds(const Host& host, Segment segment, std::vector<int> world_ranks, int rank)
      : host_(host),
        segment_(std::move(segment)),
        world_ranks_(std::move(world_ranks)),
        rank_(rank),
        oversubscribed_(std::ranges::any_of(
            world_ranks_, [&](int member) { return host.oversubscribed(member); })) {}

  const Host& host() const { return host_; }
  const Segment& segment() const { return segment_; }
  int world_rank(int rank) const { return world_ranks_[rank]; }
  int rank() const { return rank_; }
  int size() const { return segment_.size(); }
  // Whether any member is short of cores. The same on all members.
  bool oversubscribed() const { return oversubscribed_; }
  // The reuse policy for memory that one rank writes and another reads. Oversubscribed ranks share
  // cores, and therefore caches, so they gain nothing from cold blocks.
  Reuse reuse_across_ranks() const { return oversubscribed_ ? Reuse::kHot : Reuse::kCold; }

  // The body of this rank's next message. Write to it only once the last round is complete.
  std::byte* next_body() const { return segment_.slot(rank_, round_ + 1).body(); }

  // Prefetches the next message's header and first `bytes` for writing, so that the next post need
  // not wait for other cores.
  void prefetch_next_message(int64_t bytes) const {
    const auto* slot = reinterpret_cast<const std::byte*>(&segment_.slot(rank_, round_ + 1));
    for (int64_t at = 0; at < bytes + int64_t{sizeof(Slot)}; at += kCacheLine) {
      prefetch_to_write(slot + at);
    }
  }

  void post(uint64_t fingerprint, uint64_t flags, Address result = kNoAddress) {
    post_without_waking(fingerprint, flags, result);
    wake_peers();
  }
  // Call `wake_peers` before this rank waits or stops driving the channel.
  void post_without_waking(uint64_t fingerprint, uint64_t flags, Address result = kNoAddress) {
    Slot& slot = segment_.slot(rank_, ++round_);
    slot.fingerprint = fingerprint_ = fingerprint;
    slot.flags = flags_ = flags;
    slot.result = result;
    slot.round.store(round_, std::memory_order_release);
    arrived_ = 0;
    wake_done_ = false;
  }
  // Wakes the peers if the round is complete. Every rank posts, passes the fence and then looks, so
  // at least one rank sees all messages and wakes the sleepers.
  void wake_peers() {
    if (std::exchange(wake_done_, true)) return;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!complete() && (size() != 2 || !segment_.member(1 - rank_).probes.load())) return;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank_) host_.page(world_ranks_[peer]).bell.ring();
    }
  }

  // As Channel::peer_has_started.
  bool peer_has_posted_next() const {
    std::atomic<bool>& probes = segment_.member(rank_).probes;
    if (!probes.load()) probes.store(true);
    return segment_.slot(1 - rank_, round_ + 1).round.load() == round_ + 1;
  }

  bool has_posted(int rank) const { return rank == rank_ || message(rank).round.load() == round_; }
  bool complete() {
    while (arrived_ < size() && has_posted(arrived_)) ++arrived_;
    return arrived_ == size();
  }

  // The functions below need a complete round.
  const Slot& message(int rank) const { return segment_.slot(rank, round_); }

  struct Summary {
    bool agreed = true;
    uint64_t flags_of_any = 0;
    uint64_t flags_of_all = UINT64_MAX;
  };
  Summary summary() const {
    Summary summary{true, flags_, flags_};
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank_) continue;
      const Slot& slot = message(peer);
      summary.agreed &= slot.fingerprint == fingerprint_;
      summary.flags_of_any |= slot.flags;
      summary.flags_of_all &= slot.flags;
    }
    return summary;
  }

 private:
  const Host& host_;
  Segment segment_;
  std::vector<int> world_ranks_;
  int rank_;
  bool oversubscribed_;
  uint64_t round_ = 0;
  int arrived_ = 0;
  bool wake_done_ = true;
  // Copies from this rank's message, whose cache line other cores may have taken.
  uint64_t fingerprint_ = 0;
  uint64_t flags_ = 0;
};

}  // namespace funcol::detail::shm
