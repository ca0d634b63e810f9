#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <pthread.h>

#include <atomic>

namespace funcol::detail::shm {

// A mutex in shared memory, which the kernel frees when its holder dies.
class RobustMutex {
 public:
  static constexpr int kNoRank = -1;

  RobustMutex();

  // Whoever times out while the caller holds the mutex names `world_rank`.
  absl::Status lock(absl::Duration timeout, int world_rank);
  void unlock();
  // Whether the holder has died, and nobody has taken the mutex since.
  bool abandoned();

 private:
  pthread_mutex_t mutex_{};
  // Relaxed: only the error message reads the holder.
  std::atomic<int> holder_{kNoRank};
};

}  // namespace funcol::detail::shm
