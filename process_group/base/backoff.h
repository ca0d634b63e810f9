#pragma once

#include <absl/time/time.h>
#include <sched.h>

#include <cstdint>

#include "base/deadline.h"

namespace funcol::detail {

// Decides how long a waiting thread polls. Sleeping and waking cost as much as tens of small
// collectives, so the thread spins and then yields before it sleeps. Where ranks outnumber cores,
// spinning would delay the awaited rank, so the thread only yields a few times.
class Backoff {
 public:
  explicit Backoff(bool oversubscribed) : oversubscribed_(oversubscribed) {}

  void reset() { polls_ = 0; }

  // Pauses between two polls. Returns false when the caller should sleep instead.
  bool linger() {
    ++polls_;
    if (oversubscribed_) {
      if (polls_ > kOversubscribedYields) return false;
    } else if (polls_ <= kSpins) {
      relax();
      return true;
    } else if (polls_ == kSpins + 1) {
      yielding_since_ = monotonic_now();
    } else if (monotonic_now() - yielding_since_ > kYielding) {
      return false;
    }
    sched_yield();
    return true;
  }

  // Whether the next `linger` is the first to yield after spinning.
  bool has_spun() const { return !oversubscribed_ && polls_ == kSpins; }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    // `yield` takes no time on a core with one thread, and `isb` about as long as x86's `pause`.
    asm volatile("isb");
#endif
  }

 private:
  static constexpr int64_t kSpins = 500;
  static constexpr absl::Duration kYielding = absl::Microseconds(200);
  static constexpr int64_t kOversubscribedYields = 16;

  bool oversubscribed_;
  int64_t polls_ = 0;
  absl::Duration yielding_since_;
};

}  // namespace funcol::detail
