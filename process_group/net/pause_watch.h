#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <optional>

#include "base/deadline.h"

namespace funcol::detail::net {

// Notices that this process was paused, from a gap between calls that are otherwise frequent. A
// rank that has just resumed has yet to read what the others said meanwhile.
class PauseWatch {
 public:
  explicit PauseWatch(absl::Duration shortest_pause, absl::Duration catching_up = absl::Seconds(1))
      : shortest_pause_(shortest_pause), catching_up_(catching_up) {}

  void note_running(absl::Duration now = monotonic_now()) {
    if (ran_at_ && now - *ran_at_ > shortest_pause_) caught_up_at_ = now + catching_up_;
    ran_at_ = std::max(now, ran_at_.value_or(now));
  }
  bool just_resumed(absl::Duration now = monotonic_now()) {
    note_running(now);
    return now <= caught_up_at_;
  }
  // Whether a message that was read at `time` may be older than the latest pause.
  bool may_be_stale(absl::Duration time) const { return time <= caught_up_at_; }
  bool ever_paused() const { return caught_up_at_ != -absl::InfiniteDuration(); }

 private:
  absl::Duration shortest_pause_;
  absl::Duration catching_up_;
  std::optional<absl::Duration> ran_at_;
  absl::Duration caught_up_at_ = -absl::InfiniteDuration();
};

}  // namespace funcol::detail::net
