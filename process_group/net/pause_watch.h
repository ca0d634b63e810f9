#pragma once

#include <absl/time/time.h>

#include <optional>

#include "base/deadline.h"

namespace funcol::detail::net {

// Notices that this process was paused, from a gap between calls that are otherwise frequent. A
// rank that has just resumed has yet to read what the others said meanwhile.
class PauseWatch {
 public:
  explicit PauseWatch(absl::Duration shortest_pause) : shortest_pause_(shortest_pause) {}

  void note_running() {
    const absl::Duration now = monotonic_now();
    if (ran_at_ && now - *ran_at_ > shortest_pause_) resumed_at_ = now;
    ran_at_ = now;
  }
  bool just_resumed() {
    note_running();
    return monotonic_now() - resumed_at_ <= kCatchingUp;
  }

 private:
  static constexpr absl::Duration kCatchingUp = absl::Seconds(1);

  absl::Duration shortest_pause_;
  std::optional<absl::Duration> ran_at_;
  absl::Duration resumed_at_ = -absl::InfiniteDuration();
};

}  // namespace funcol::detail::net
