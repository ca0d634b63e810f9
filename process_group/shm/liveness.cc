#include "shm/liveness.h"

#include <linux/futex.h>

#include <utility>

#include "base/status.h"
#include "base/thread.h"

namespace funcol::detail::shm {

LivenessLock::LivenessLock() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&held_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

// The kernel marks the futex word. To find out by locking would clear the mark, and show a holder
// to whoever looked next. The load acquires what the holder wrote before it died.
Presence LivenessLock::presence() {
  // The mutex is read first, since a rank may leave and then die before it unlocks.
  const int word = std::atomic_ref(held_.__data.__lock).load(std::memory_order_acquire);
  if (left_.load()) return Presence::kLeft;
  return (word & FUTEX_OWNER_DIED) != 0 ? Presence::kDied : Presence::kPresent;
}

absl::Status LivenessThread::start(LivenessLock& lock) {
  std::promise<void> holding;
  const std::future<void> held = holding.get_future();
  auto hold = [&lock, holding = std::move(holding), stopped = stop_.get_future()]() mutable {
    // Nobody else ever locks this mutex.
    pthread_mutex_lock(&lock.held_);
    holding.set_value();
    stopped.wait();
    lock.left_.store(true);
    pthread_mutex_unlock(&lock.held_);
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
