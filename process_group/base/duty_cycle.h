#pragma once

#include <absl/time/time.h>

#include <cstddef>

namespace funcol::detail {

// Paces a repeated pass over a backlog so that it takes a small share of the time. Its total cost
// then grows with how long the backlog lasts, and not with that times its length.
class DutyCycle {
 public:
  // `rest` follows a pass, for each item in it. It is not measured, since a thread that is
  // preempted in a short pass must not delay the next.
  explicit DutyCycle(absl::Duration rest) : rest_(rest) {}

  bool due(absl::Duration now) const { return now >= next_; }
  void note_pass(absl::Duration now, size_t items) { next_ = now + rest_ * items; }

 private:
  absl::Duration rest_;
  absl::Duration next_;
};

}  // namespace funcol::detail
