#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <cstdint>

namespace funcol::detail {

// An event count on a futex: lets threads sleep until a condition changes. Works across processes
// when placed in shared memory. Ringing costs one load while nobody sleeps.
//
// A sleeper arms, tests its condition, then sleeps. A ringer changes the condition, then rings. No
// ring is lost provided that the change and the test are seq_cst, as the accesses here are: then
// either the test sees the change or the ring sees the armed bit.
class Doorbell {
 public:
  uint32_t arm() { return word_.fetch_or(kArmed) | kArmed; }
  // Returns at once if the bell was rung since `arm` gave `ticket`, and may return early.
  void sleep(uint32_t ticket, absl::Duration limit);

  void ring() {
    if (const uint32_t word = word_.load(); (word & kArmed) != 0) wake(word);
  }

 private:
  static constexpr uint32_t kArmed = 1;

  void wake(uint32_t word);

  // Bit 0 is kArmed, and the higher bits count rings.
  std::atomic<uint32_t> word_{0};
};

}  // namespace funcol::detail
