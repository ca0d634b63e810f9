#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <cstdint>

namespace funcol::detail {

// Time since some fixed moment, on a clock that never goes back. All failure timers read this
// clock.
absl::Duration monotonic_now();

// The same clock for signal handlers, which may not call Abseil. It ignores `advance_clock`.
int64_t monotonic_milliseconds();

// For tests: moves this process's clock forward, for good. Wakes no thread that sleeps.
void advance_clock(absl::Duration step);

class Deadline {
 public:
  explicit Deadline(absl::Duration from_now) : at_(monotonic_now() + from_now) {}

  // Never negative; infinite if the limit was.
  absl::Duration remaining() const;
  bool passed() const { return monotonic_now() >= at_; }
  // What remains, rounded up, as poll's timeout.
  int poll_milliseconds() const;

 private:
  absl::Duration at_;
};

// Waits, through signals, until poll reports `events` or a hang-up; otherwise kDeadlineExceeded.
absl::Status wait_for_descriptor(int descriptor, short events, const Deadline& deadline);

}  // namespace funcol::detail
