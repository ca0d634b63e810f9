#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "nccl/comm_cache.h"
#include "nccl/gpu_task.h"
#include "nccl/program.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {

// Launches a rank's tasks on its GPU in call order, one after another. A task that can go at once
// is launched on the calling thread. A task that must wait, for an operand or for other ranks, is
// left to the dispatcher's thread. So is every call for which NCCL may have to connect, since
// connecting blocks until the peers arrive.
class Dispatcher {
 public:
  Dispatcher(Gpu& gpu, CommCache& comms, Watchdog& watchdog, CUstream stream,
             std::shared_ptr<Allocator> allocator, std::weak_ptr<Engine> engine);

  // Needs a Gpu::Scope. Calls `announce` once: after planning the task if that can be done at once,
  // and before any launch.
  void submit(const std::shared_ptr<GpuTask>& task, absl::FunctionRef<void()> announce);
  // For a thread that needs a task's outcome, and has no future to wait on.
  void poll();
  // Call when a check has ended. Wakes the dispatcher's thread to retry its work.
  void notify();

  // The body of the dispatcher's thread.
  void run();
  // Ends `run`. Returns false if its thread is still stuck inside NCCL after `limit`.
  bool stop(absl::Duration limit);

 private:
  using Parts = absl::InlinedVector<GpuTask::Part*, 2>;

  // Runs on one thread at a time, in a Gpu::Scope. Returns false if the task must be retried.
  bool advance(const std::shared_ptr<GpuTask>& shared, bool may_block);
  // The parts that can be launched now.
  Parts ready_parts(GpuTask& task, bool may_block);
  bool has_room(const GpuTask& task, bool may_block);
  void wake_engine() const;

  // In dispatcher_plan.cc.
  bool plan(GpuTask& task);
  absl::Status plan_part(GpuTask& task, GpuTask::Part& part);
  absl::Status find_comm(const GpuTask& task, GpuTask::Part& part);
  void plan_lone_message(GpuTask& task);

  // In dispatcher_enqueue.cc.
  void leave_callers_stream(GpuTask& task);
  absl::Status follow_last_launch(const GpuTask& task);
  void launch(GpuTask& task, const Parts& parts);
  void finish_launch(const std::shared_ptr<GpuTask>& shared);
  absl::Status connect(const Parts& parts);
  absl::Status split(const GpuTask& task);
  absl::Status enqueue(GpuTask& task, const Parts& parts);
  absl::Status compose(GpuTask& task, const Parts& parts);
  absl::Status give_memory(GpuTask& task, GpuTask::Part& part);
  StreamPoint point_of(const GpuTask& task) const {
    return {task.caller.stream, task.caller.releases, order_.get()};
  }
  CUstream stream_of(const GpuTask& task) const {
    return task.on_callers_stream ? task.caller.stream : stream_;
  }

  Gpu& gpu_;
  CommCache& comms_;
  Watchdog& watchdog_;
  CUstream stream_;
  std::shared_ptr<Allocator> allocator_;
  std::weak_ptr<Engine> engine_;
  const std::shared_ptr<const LaunchOrder> order_ = watchdog_.order();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<GpuTask>> waiting_;
  // Some thread is in `advance`, and owns `program_` and the fields after it.
  bool advancing_ = false;
  bool notified_ = false;
  bool stopping_ = false;

  Program program_;
  std::vector<Ref<Memory>> touched_;
  // Kept for the capacity of their vectors.
  std::vector<std::unique_ptr<Transfer>> spare_transfers_;
  // The latest task that was not captured, and where it runs.
  std::weak_ptr<const GpuTask> last_launched_;
  bool last_on_own_stream_ = true;
  std::shared_ptr<HomeStream> last_home_;
  uint64_t launches_ = 0;
  // Set while launches pause so that the cache can be trimmed.
  std::optional<Deadline> trim_pause_;
};

}  // namespace funcol::detail::nccl
