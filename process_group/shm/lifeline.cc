#include "shm/lifeline.h"

#include <utility>

#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::shm {

Presence Pulse::presence() {
  if (started_.load() && presence_.load() == Presence::kPresent && held_.try_lock()) {
    // A rank that leaves says so before it unlocks.
    Presence present = Presence::kPresent;
    presence_.compare_exchange_strong(present, Presence::kDied);
    held_.unlock();
  }
  return presence_.load();
}

absl::Status Lifeline::start(Pulse& pulse) {
  std::promise<void> holding;
  const std::future<void> held = holding.get_future();
  auto hold = [&pulse, holding = std::move(holding), stopped = stop_.get_future()]() mutable {
    // Nobody else tries the mutex before `started_`.
    pulse.held_.try_lock();
    pulse.started_.store(true);
    holding.set_value();
    stopped.wait();
    pulse.presence_.store(Presence::kLeft);
    pulse.held_.unlock();
  };
  FUNCOL_ASSIGN_OR_RETURN(thread_, start_background_thread("funcol-lifeline", std::move(hold)));
  held.wait();
  return absl::OkStatus();
}

void Lifeline::stop() {
  if (!thread_.joinable()) return;
  stop_.set_value();
  thread_.join();
}

}  // namespace funcol::detail::shm
