#include "shm/robust_mutex.h"

#include <absl/time/clock.h>
#include <linux/futex.h>

#include <cerrno>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::detail::shm {

RobustMutex::RobustMutex() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

absl::Status RobustMutex::lock(absl::Duration timeout, int world_rank) {
  // Unlocking wakes one waiter. If that waiter is paused just then, nothing wakes the others.
  constexpr absl::Duration kLongestSleep = absl::Milliseconds(1);
  const Deadline deadline(timeout);
  do {
    const timespec until = absl::ToTimespec(absl::Now() + kLongestSleep);
    const int result = pthread_mutex_timedlock(&mutex_, &until);
    if (result == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
    if (result == 0 || result == EOWNERDEAD) {
      holder_.store(world_rank, std::memory_order_relaxed);
      return absl::OkStatus();
    }
  } while (!deadline.passed());
  const int holder = holder_.load(std::memory_order_relaxed);
  return absl::DeadlineExceededError(text(holder == kNoRank ? "a rank" : text("rank ", holder),
                                          " is paused, and has held a shared lock for ", timeout));
}

void RobustMutex::unlock() {
  holder_.store(kNoRank, std::memory_order_relaxed);
  pthread_mutex_unlock(&mutex_);
}

// The kernel marks the futex word. To find out by locking would clear the mark, and show a holder
// to whoever looked next. The load acquires what the holder wrote before it died.
bool RobustMutex::abandoned() {
  const int word = std::atomic_ref(mutex_.__data.__lock).load(std::memory_order_acquire);
  return (word & FUTEX_OWNER_DIED) != 0;
}

}  // namespace funcol::detail::shm
