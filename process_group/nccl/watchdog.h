#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "nccl/job.h"
#include "nccl/links.h"
#include "runtime/engine.h"

namespace funcol::detail::nccl {

// Ends a rank's jobs: publishes those that have finished, and turns a failed group, a timeout or an
// error of NCCL's into failed futures and an abort. Any thread may call it.
class Watchdog {
 public:
  Watchdog(Gpu& gpu, Links& links, std::weak_ptr<Engine> engine)
      : gpu_(gpu), links_(links), engine_(std::move(engine)) {}

  void add(std::shared_ptr<Job> job);
  // Publishes what has ended. It may run the user's code.
  void retire();
  // The same, after looking for trouble; returns whether any job remains.
  bool patrol();

  bool has_unpublished(const Communicator& group);
  bool has_unpublished(const Job& job);
  // Whether jobs that nobody waits for are piling up on the GPU. Relaxed: it only paces launches.
  bool congested() const { return congested_.load(std::memory_order_relaxed); }

 private:
  struct Ended {
    std::shared_ptr<Job> job;
    std::vector<Completion*> results;
    absl::Status outcome;
  };

  // These need `mutex_` and a Gpu::Scope.
  std::vector<Ended> examine(bool look_for_trouble);
  void check_progress(Job& job, absl::Duration now);
  void spread_failure(Job& job);
  bool release_memory(Job& job);

  bool tend(bool look_for_trouble);

  Gpu& gpu_;
  Links& links_;
  std::weak_ptr<Engine> engine_;

  // Apart from the main mutex, so that a caller never waits for an examination.
  std::mutex arrivals_mutex_;
  std::vector<std::shared_ptr<Job>> arrivals_;

  std::mutex mutex_;
  // In call order.
  std::deque<std::shared_ptr<Job>> jobs_;
  absl::Duration next_error_poll_;
  // A job has finished since NCCL was last asked for errors.
  bool unvetted_ = false;
  std::atomic<bool> congested_{false};
};

}  // namespace funcol::detail::nccl
