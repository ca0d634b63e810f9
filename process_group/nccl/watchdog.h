#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <vector>

#include "base/duty_cycle.h"
#include "nccl/job.h"
#include "nccl/links.h"
#include "runtime/engine.h"

namespace funcol::detail::nccl {

// Ends a rank's jobs: publishes those that have finished, and turns a failed group, a timeout or an
// error of NCCL's into failed futures and an abort. Any thread may call it.
//
// Any CUDA call can wait for a stuck collective, since loading a kernel holds the context's lock
// until the GPU is idle. So none is made under this class's mutexes, and none by `patrol`.
class Watchdog {
 public:
  Watchdog(Gpu& gpu, Links& links, std::weak_ptr<Engine> engine)
      : gpu_(gpu), links_(links), engine_(std::move(engine)) {}

  void add(std::shared_ptr<Job> job);
  // Asks the GPU, and publishes what has ended. It may run the user's code. False if no job
  // remains.
  bool retire();
  // Looks for trouble, and shows the other ranks that this one is alive. It publishes, and so runs
  // the user's code, only once the links are doomed and no deadline is left to keep. For one
  // thread. False if no job remains.
  bool patrol();
  // Ends a job whose launch gave `error`, with the cause of that if another rank is to blame, and
  // dooms the links, whose communicators may now be in any state.
  void fail_launch(Job& job, const absl::Status& error);

  bool has_unpublished(const Communicator& group);
  bool has_unpublished(const Job& job);
  // Whether jobs that nobody waits for are piling up on the GPU. Relaxed: it only paces launches.
  bool congested() const { return congested_.load(std::memory_order_relaxed); }

 private:
  struct Ended {
    std::shared_ptr<Job> job;
    std::vector<Completion*> results;
    absl::Status outcome;
    ErrorHandle passed_on;
  };

  // A running job, with its `slow` as read under the mutex.
  struct Query {
    std::shared_ptr<Job> job;
    bool slow;
  };
  using Queries = absl::InlinedVector<Query, 2>;

  // Both look only at the first `window` jobs. The second gives the oldest `most` that have begun
  // to launch and that the GPU has not finished.
  void query_device(size_t window);
  Queries next_queries(size_t window, size_t most);
  void publish(const std::vector<Ended>& ended) const;

  // These need `mutex_`.
  void admit_arrivals();
  // How many jobs, from the oldest, the next pass should look at. Jobs mostly end in order, so a
  // long backlog is searched to its end only now and then.
  size_t jobs_to_examine(DutyCycle& full_pass);
  auto oldest_jobs(size_t window) {
    return std::ranges::subrange(jobs_.begin(), jobs_.begin() + std::min(window, jobs_.size()));
  }
  // The oldest job that has begun to launch and that the GPU has not finished, or null.
  std::shared_ptr<Job> running_job(size_t window);
  // Turns what is known into ended jobs, failed groups and an abort.
  void examine(size_t window);
  void vet(Job& job);
  void spread_failure(Job& job);
  std::vector<Ended> take_ended(size_t window);
  void note_congestion(size_t window);
  // Forgets the published jobs that the GPU is done with, and returns those that it was given.
  std::vector<std::shared_ptr<Job>> take_released(size_t window);

  // These need `mutex_` too, and are in watchdog_deadlines.cc. The first gives what this rank's
  // GPU waits for, if that is a stopped rank.
  std::optional<WaitReport::Wait> check_progress(Job& job);
  void explain_error(Job& job);

  Gpu& gpu_;
  Links& links_;
  std::weak_ptr<Engine> engine_;

  // Apart from the main mutex, so that a caller never waits for an examination.
  std::mutex arrivals_mutex_;
  std::vector<std::shared_ptr<Job>> arrivals_;

  std::mutex mutex_;
  // In call order.
  std::deque<std::shared_ptr<Job>> jobs_;
  // One for `retire` and one for `patrol`, since either may be held up.
  DutyCycle full_poll_{absl::Microseconds(10)};
  DutyCycle full_patrol_{absl::Microseconds(10)};
  // How many jobs the latest pass published.
  size_t last_ended_ = 0;
  // Every job has been examined since the links were doomed.
  bool doom_spread_ = false;
  std::atomic<bool> congested_{false};
  // The patrolling thread's own.
  bool wait_reported_ = false;
};

}  // namespace funcol::detail::nccl
