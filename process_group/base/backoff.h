#pragma once

#include <absl/time/time.h>
#include <sched.h>

#include <cstdint>

#include "base/deadline.h"

namespace funcol::detail {

// How long a waiting thread stays awake. Sleeping and waking cost as much as tens of small
// collectives, so it first spins; but where ranks outnumber cores, spinning only delays the rank
// that it waits for, so there it just offers its core a few times.
class Backoff {
 public:
  explicit Backoff(bool oversubscribed) : crowded_(oversubscribed) {}

  void reset() { polls_ = 0; }

  // Lets a moment pass between two polls. False if it is time to sleep instead.
  bool linger() {
    ++polls_;
    if (crowded_) {
      if (polls_ > kCrowdedYields) return false;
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

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

 private:
  static constexpr int64_t kSpins = 500;
  static constexpr absl::Duration kYielding = absl::Microseconds(200);
  static constexpr int64_t kCrowdedYields = 16;

  bool crowded_;
  int64_t polls_ = 0;
  absl::Duration yielding_since_;
};

}  // namespace funcol::detail
