#include "shm/liveness.h"

#include <utility>

#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::shm {

Presence LivenessLock::presence() {
  // The mutex is read first, since a rank may leave and then die before it unlocks.
  const bool abandoned = held_.abandoned();
  if (left_.load()) return Presence::kLeft;
  return abandoned ? Presence::kDied : Presence::kPresent;
}

absl::Status LivenessThread::start(LivenessLock& lock) {
  std::promise<void> holding;
  const std::future<void> held = holding.get_future();
  auto hold = [&lock, holding = std::move(holding), stopped = stop_.get_future()]() mutable {
    // Nobody else ever locks this mutex.
    lock.held_.lock(absl::ZeroDuration(), RobustMutex::kNoRank).IgnoreError();
    holding.set_value();
    stopped.wait();
    lock.left_.store(true);
    lock.held_.unlock();
  };
  FUNCOL_ASSIGN_OR_RETURN(thread_, start_background_thread("funcol-liveness", std::move(hold)));
  held.wait();
  return absl::OkStatus();
}

void LivenessThread::stop() {
  if (!thread_.joinable()) return;
  stop_.set_value();
  thread_.join();
}

}  // namespace funcol::detail::shm
