#pragma once

#include <absl/time/time.h>

#include <cstddef>

namespace funcol::detail {

// Rate-limits repeated scans of a backlog to a small share of the time. Their total cost then grows
// with the backlog's duration, and not with its duration times its length.
class DutyCycle {
 public:
  // After a scan, the next is due in `rest` for each item scanned. Scans are not timed, since a
  // thread that is preempted during a short scan must not delay the next.
  explicit DutyCycle(absl::Duration rest) : rest_(rest) {}

  bool due(absl::Duration now) const { return now >= next_; }
  void note_pass(absl::Duration now, size_t items) { next_ = now + rest_ * items; }

 private:
  absl::Duration rest_;
  absl::Duration next_;
};

}  // namespace funcol::detail
