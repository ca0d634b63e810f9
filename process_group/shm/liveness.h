#pragma once

#include <absl/status/status.h>
#include <pthread.h>

#include <atomic>
#include <future>
#include <thread>

#include "transport/rank_state.h"

namespace funcol::detail::shm {

// Tells other ranks whether a rank is alive. One of its threads holds a robust mutex throughout, so
// the kernel marks the mutex when the rank dies. That takes no descriptor for each peer, and
// neither a paused rank nor a forked child looks like a death.
class LivenessLock {
 public:
  LivenessLock();

  Presence presence();

 private:
  friend class LivenessThread;

  pthread_mutex_t held_{};
  // seq_cst: of two ranks that leave together, one must see that both have.
  std::atomic<bool> left_{false};
};

// The thread that holds this rank's LivenessLock.
class LivenessThread {
 public:
  ~LivenessThread() { stop(); }

  absl::Status start(LivenessLock& lock);
  // Marks the rank as having left.
  void stop();

 private:
  std::promise<void> stop_;
  std::thread thread_;
};

}  // namespace funcol::detail::shm
