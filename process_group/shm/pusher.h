#pragma once

#include <algorithm>
#include <cstdint>

#include "base/deadline.h"
#include "kernels/copy.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// Copies data that other ranks are to read. Between cores that share a cache, ordinary stores are
// the fastest. Between cores that do not, taking back each line that the reader had last time is
// several times slower than writing past the cache. Threads and virtual cores move, so this times
// its ordinary copies, and streams for longer after each slow one.
class Pusher {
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
