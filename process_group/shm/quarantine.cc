#include "shm/quarantine.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "base/thread.h"

namespace funcol::detail::shm {

void Quarantine::add(std::vector<Ref<Memory>> exposed, std::function<bool()> all_stopped) {
  const std::lock_guard lock(mutex_);
  cases_.push_back({std::move(exposed), std::move(all_stopped)});
}

void Quarantine::sweep() {
  const std::lock_guard lock(mutex_);
  if (!release_stopped() || has_sweeper_) return;
  // It may outlive main, as this object does. If it cannot start, the next sweep tries again.
  absl::StatusOr<std::thread> sweeper =
      start_background_thread("funcol-sweeper", [this] { sweep_until_empty(); });
  has_sweeper_ = sweeper.ok();
  if (has_sweeper_) sweeper->detach();
}

bool Quarantine::release_stopped() {
  std::erase_if(cases_, [](const Case& held) { return held.all_stopped(); });
  return !cases_.empty();
}

void Quarantine::sweep_until_empty() {
  constexpr absl::Duration kLongestPause = absl::Seconds(1);
  for (absl::Duration pause = absl::Milliseconds(1);; pause = std::min(2 * pause, kLongestPause)) {
    absl::SleepFor(pause);
    const std::lock_guard lock(mutex_);
    has_sweeper_ = release_stopped();
    if (!has_sweeper_) return;
  }
}

}  // namespace funcol::detail::shm
