#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>

#include "transport/transfer.h"

namespace funcol::detail {

// Compares many calls among a channel's ranks in one or two small transfers, by a running hash of
// their fingerprints. Only plans the transfers; an OpQueue runs them.
//
// Ranks start at different times, so each first offers all the calls that it has, and the shortest
// offer is compared. If the hashes differ, halving finds the first call that differs. Every step
// follows from what all ranks know, so they stay in step. A rank whose next call is not a batched
// one meets the offer with another fingerprint, which is a disagreement on that call. A rank can
// also offer nothing, to have all ranks run the next call's own transfer. The ranks' fingerprints
// for that call may differ.
class BatchCheck {
 public:
  enum class Next : uint8_t {
    kTransfer,      // Another transfer has been planned.
    kAgreed,        // The oldest `agreed()` calls match.
    kRunFirst,      // The oldest call has been removed, and must run its own transfer.
    kFirstDiffers,  // The ranks disagree on the oldest call.
  };

  void add(uint64_t fingerprint);
  bool empty() const { return sums_.empty(); }
  // How many of the oldest calls are known to match.
  size_t agreed() const { return agreed_; }
  // Removes the oldest call, which must be one of those.
  void pop();

  // Plans the first transfer. There must be calls, and none of them agreed.
  void begin(Transfer& transfer, bool run_first = false);
  // Takes a transfer that has ended, in which the ranks' fingerprints `matched` or did not.
  Next resume(Transfer& transfer, bool matched);

 private:
  void plan_offer(Transfer& transfer, uint64_t count);
  void plan_comparison(Transfer& transfer, size_t count);
  Next conclude(Transfer& transfer, size_t count, bool equal);

  void remove_oldest();
  // Of the oldest `count` calls, and of none that has been removed.
  uint64_t hash_of(size_t count) const { return sums_[count - 1] - removed_sum_; }

  // Each call is hashed with its place. These are the sums of those hashes up to each call, and up
  // to the last that was removed.
  std::deque<uint64_t> sums_;
  uint64_t removed_sum_ = 0;
  uint64_t added_ = 0;
  size_t agreed_ = 0;
  // How many calls the transfer in flight compares; 0 for an offer.
  size_t compared_ = 0;
  // If not 0, one of this many oldest calls is known to differ.
  size_t suspects_ = 0;
  // A count and a hash, and their complements, so that the minimum also gives their maximum.
  std::array<uint64_t, 4> offer_{};
  std::array<uint64_t, 4> least_{};
};

}  // namespace funcol::detail
