#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <pthread.h>

namespace funcol::detail::shm {

// A mutex in shared memory, which the kernel frees when its holder dies.
class RobustMutex {
 public:
  RobustMutex();

  absl::Status lock(absl::Duration timeout);
  bool try_lock();
  void unlock();

 private:
  bool acquired(int result);

  pthread_mutex_t mutex_{};
};

}  // namespace funcol::detail::shm
