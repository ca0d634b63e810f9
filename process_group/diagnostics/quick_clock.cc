#include "diagnostics/quick_clock.h"

#include <algorithm>

namespace funcol::detail {

int64_t QuickClock::rebase(uint64_t ticks) {
  constexpr uint64_t kShortestSpan = uint64_t{1} << 16;
  constexpr uint64_t kLongestReach = uint64_t{1} << 21;
  const int64_t now_ns = absl::GetCurrentTimeNanos();
  const uint64_t span = ticks - base_ticks_;
  if (span < kShortestSpan) return now_ns;
  const double rate = static_cast<double>(now_ns - base_ns_) / static_cast<double>(span);
  const auto measured = rate > 0 && rate < 4 ? static_cast<uint64_t>(rate * (1 << kRateBits)) : 0;
  // A pause between the two readings, or a step of either clock, gives a rate unlike the last.
  const bool steady = measured > rate_ - rate_ / 256 && measured < rate_ + rate_ / 256;
  reach_ = steady ? 2 * std::min(span, kLongestReach / 2) : 0;
  rate_ = measured;
  base_ticks_ = ticks;
  base_ns_ = now_ns;
  return now_ns;
}

}  // namespace funcol::detail
