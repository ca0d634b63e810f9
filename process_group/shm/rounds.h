#pragma once

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/prefetch.h"
#include "shm/host.h"
#include "shm/segment.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// The one way in which ranks meet: in each round, every rank posts a message and reads everyone's.
// Two slots suffice. A rank posts round r + 2 only after all have posted r + 1, and so have
// finished with round r.
class Rounds {
 public:
  Rounds(const Host& host, Segment segment, std::vector<int> world_ranks, int rank)
      : host_(host),
        segment_(std::move(segment)),
        world_ranks_(std::move(world_ranks)),
        rank_(rank) {}

  const Host& host() const { return host_; }
  const Segment& segment() const { return segment_; }
  int world_rank(int rank) const { return world_ranks_[rank]; }
  int rank() const { return rank_; }
  int size() const { return segment_.size(); }

  // This rank's next message. Write it only once the last round is complete.
  std::byte* draft() const { return segment_.slot(rank_, round_ + 1).body(); }

  // Fetches its first `bytes` for writing, so that the next post need not wait for other cores.
  void claim_draft(int64_t bytes) const {
    const auto* slot = reinterpret_cast<const std::byte*>(&segment_.slot(rank_, round_ + 1));
    for (int64_t at = 0; at < bytes + int64_t{sizeof(Slot)}; at += kCacheLine) {
      prefetch_to_write(slot + at);
    }
  }

  void post(uint64_t fingerprint, uint64_t flags, Address result = kNoAddress) {
    post_quietly(fingerprint, flags, result);
    announce();
  }
  // `announce` must follow before this rank waits or goes away.
  void post_quietly(uint64_t fingerprint, uint64_t flags, Address result = kNoAddress) {
    Slot& slot = segment_.slot(rank_, ++round_);
    slot.fingerprint = fingerprint_ = fingerprint;
    slot.flags = flags_ = flags;
    slot.result = result;
    slot.round.store(round_, std::memory_order_release);
    arrived_ = 0;
    announced_ = false;
  }
  // Of the ranks that post, pass this fence and look, one must find all, and wakes the sleepers.
  void announce() {
    if (std::exchange(announced_, true)) return;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!complete()) return;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank_) host_.page(world_ranks_[peer]).bell.ring();
    }
  }

  bool has_posted(int rank) const { return rank == rank_ || message(rank).round.load() == round_; }
  bool complete() {
    while (arrived_ < size() && has_posted(arrived_)) ++arrived_;
    return arrived_ == size();
  }

  // The rest need a complete round.
  const Slot& message(int rank) const { return segment_.slot(rank, round_); }

  struct Tally {
    bool agreed = true;
    uint64_t flags_of_any = 0;
    uint64_t flags_of_all = UINT64_MAX;
  };
  Tally tally() const {
    Tally tally{true, flags_, flags_};
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank_) continue;
      const Slot& slot = message(peer);
      tally.agreed &= slot.fingerprint == fingerprint_;
      tally.flags_of_any |= slot.flags;
      tally.flags_of_all &= slot.flags;
    }
    return tally;
  }

 private:
  const Host& host_;
  Segment segment_;
  std::vector<int> world_ranks_;
  int rank_;
  uint64_t round_ = 0;
  int arrived_ = 0;
  bool announced_ = true;
  // Of this rank's message, whose cache line the others may have taken.
  uint64_t fingerprint_ = 0;
  uint64_t flags_ = 0;
};

}  // namespace funcol::detail::shm
