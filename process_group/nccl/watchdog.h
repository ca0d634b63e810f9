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
#include "nccl/comm_cache.h"
#include "nccl/gpu_task.h"
#include "runtime/engine.h"

namespace funcol::detail::nccl {

// Ends a rank's tasks: publishes finished tasks by completing their futures, and turns a failed
// group, a timeout or an NCCL error into failed futures and an abort. Thread-safe.
//
// Any CUDA call can wait for a stuck collective, since loading a kernel holds the context's lock
// until the GPU is idle. So no CUDA call is made under this class's mutexes, or by `monitor`.
class Watchdog {
 public:
  Watchdog(Gpu& gpu, CommCache& comms, std::weak_ptr<Engine> engine)
      : gpu_(gpu), comms_(comms), engine_(std::move(engine)) {}

  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { order_->lost.store(true, std::memory_order_release); }

  // Counts the tasks that `add_running` is given.
  std::shared_ptr<const LaunchOrder> order() const { return order_; }
  void add(std::shared_ptr<GpuTask> task);
  // How many tasks have been added. Orders what the caller did before, ahead of any later `add`.
  uint64_t added();
  // For a task that has been added, and launched with an end event. Call in the order of launches.
  void add_running(std::shared_ptr<GpuTask> task);
  // Queries the GPU, and publishes the tasks that have ended. May run the user's code. Returns
  // false if no task remains.
  bool retire();
  // Checks for errors and timeouts, and shows the other ranks that this rank is alive. Publishes
  // tasks, and so runs the user's code, only once an abort is requested and no deadline is left to
  // keep. Call from one thread only. Returns false if no task remains.
  bool monitor();
  // Ends a task whose launch gave `error`, with the root cause if another rank is to blame, and
  // requests an abort, since the communicators may now be in any state.
  void fail_launch(GpuTask& task, const absl::Status& error);

  bool has_unpublished(const Communicator& group);
  // Whether tasks that nobody waits for are piling up on the GPU. Relaxed: only paces launches.
  bool congested() const { return congested_.load(std::memory_order_relaxed); }

 private:
  struct Ended {
    std::shared_ptr<GpuTask> task;
    GpuTask::Results results;
    absl::Status outcome;
    ErrorHandle passed_on;
  };

  void query_device();
  // The task at `place` in the order of launches, or null if it has left the device.
  std::shared_ptr<GpuTask> running_at(uint64_t place);
  // The tasks before `end` have left the device.
  void leave_device(uint64_t end, GpuTask::OnDevice how);
  void publish(const std::vector<Ended>& ended) const;

  // The functions below need `mutex_`. One that takes `window` looks only at that many of the
  // oldest tasks.
  void admit_arrivals();
  // How many tasks, from the oldest, the next pass should look at. Tasks mostly end in order, so a
  // long backlog is scanned in full only now and then.
  size_t tasks_to_examine(DutyCycle& full_pass);
  auto oldest_tasks(size_t window) {
    return std::ranges::subrange(tasks_.begin(), tasks_.begin() + std::min(window, tasks_.size()));
  }
  // Acts on known errors: ends tasks, fails groups and starts the abort.
  void examine(size_t window);
  // `healthy` lists the communicators that have shown no error since the task was seen to finish.
  void poll_errors(GpuTask& task, absl::InlinedVector<const Comm*, 4>& healthy);
  void spread_failure(GpuTask& task);
  std::vector<Ended> take_ended(size_t window);
  void note_congestion();
  // Removes the published tasks that the GPU is done with.
  std::vector<std::shared_ptr<GpuTask>> take_released(size_t window);

  // In watchdog_deadlines.cc, and also under `mutex_`. `check_progress` returns a wait to report if
  // this rank's GPU is waiting for a stopped rank.
  std::optional<WaitReport::Wait> check_progress(GpuTask& task);
  void explain_error(GpuTask& task);

  Gpu& gpu_;
  CommCache& comms_;
  std::weak_ptr<Engine> engine_;

  // Separate from the main mutex, so that a caller never waits for a pass over the tasks.
  std::mutex arrivals_mutex_;
  std::vector<std::shared_ptr<GpuTask>> arrivals_;
  uint64_t added_ = 0;
  // The tasks on the GPU, in the order in which they finish, and how many came before them.
  std::deque<std::shared_ptr<GpuTask>> running_;
  uint64_t left_device_ = 0;
  const std::shared_ptr<LaunchOrder> order_ = std::make_shared<LaunchOrder>();

  std::mutex mutex_;
  // In call order.
  std::deque<std::shared_ptr<GpuTask>> tasks_;
  // `retire` and `monitor` are paced separately, since either may be blocked.
  DutyCycle full_poll_{absl::Microseconds(10)};
  DutyCycle full_monitor_{absl::Microseconds(10)};
  // How many tasks the latest pass published.
  size_t last_ended_ = 0;
  // Every task has been examined since the abort was requested.
  bool abort_spread_ = false;
  // How many tasks the latest query found unfinished. Relaxed, as `congested_` is.
  std::atomic<uint64_t> unfinished_{0};
  std::atomic<bool> congested_{false};
  // Only the thread that calls `monitor` uses this flag.
  bool wait_reported_ = false;
};

}  // namespace funcol::detail::nccl
