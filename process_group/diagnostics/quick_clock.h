#pragma once

#include <absl/time/clock.h>

#include <cstdint>

namespace funcol::detail {

// Nanoseconds since the Unix epoch, for one thread at a time. Reads the system's clock about once
// a millisecond, and counts the processor's ticks in between.
class QuickClock {
 public:
  int64_t now() {
#if defined(__x86_64__)
    const uint64_t ticks = __builtin_ia32_rdtsc();
    if (ticks - base_ticks_ >= reach_) return rebase(ticks);
    return base_ns_ + static_cast<int64_t>(((ticks - base_ticks_) * rate_) >> kRateBits);
#else
    return absl::GetCurrentTimeNanos();
#endif
  }

 private:
  static constexpr int kRateBits = 24;

  int64_t rebase(uint64_t ticks);

  uint64_t base_ticks_ = 0;
  int64_t base_ns_ = 0;
  // Nanoseconds a tick, in fixed point, and for how many ticks that is trusted.
  uint64_t rate_ = 0;
  uint64_t reach_ = 0;
};

}  // namespace funcol::detail
