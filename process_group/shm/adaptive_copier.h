#pragma once

#include <algorithm>
#include <cstdint>

#include "base/deadline.h"
#include "kernels/copy.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// Copies data that other ranks will read, choosing between cached and streaming (non-temporal)
// stores. Between cores that share a cache, cached stores are the fastest. Between other cores,
// reclaiming each line from the reader's cache is several times slower than streaming. Threads and
// virtual cores migrate, so the copier times its cached copies, and streams for longer after each
// slow copy.
class AdaptiveCopier {
 public:
  void copy(const Piece& source, const Piece& target, int64_t from, int64_t bytes, Stores stores) {
    if (stores == Stores::kStreaming || bytes < kLeastTimedBytes) {
      return detail::copy(source, target, from, bytes, stores);
    }
    if (streams_left_ > 0) {
      --streams_left_;
      return detail::copy(source, target, from, bytes, Stores::kStreaming);
    }
    const absl::Duration start = monotonic_now();
    detail::copy(source, target, from, bytes);
    const bool slow = monotonic_now() - start > absl::Nanoseconds(bytes / kSlowBytesPerNanosecond);
    streams_left_ = streak_ = slow ? std::min(2 * streak_ + 1, kLongestStreak) : 0;
  }

 private:
  static constexpr int64_t kLeastTimedBytes = 4 * kKiB;
  static constexpr int64_t kSlowBytesPerNanosecond = 4;
  static constexpr int kLongestStreak = 127;

  int streak_ = 0;
  int streams_left_ = 0;
};

}  // namespace funcol::detail::shm
