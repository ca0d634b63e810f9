#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/deadline.h"
#include "nccl/job.h"
#include "nccl/links.h"
#include "nccl/program.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {

// Gives a rank's jobs to its GPU in call order, on one stream. The caller does it if nothing stands
// in the way. Whatever must wait, for an operand or for the other ranks, is left to a thread: that
// includes every call for which NCCL may have to connect, in which it blocks for its peers.
class Launcher {
 public:
  Launcher(Gpu& gpu, Links& links, Watchdog& watchdog, CUstream stream,
           std::shared_ptr<Allocator> allocator, std::weak_ptr<Engine> engine);

  void submit(std::shared_ptr<Job> job);
  // Something that a waiting job needs may have happened.
  void nudge();

  // The thread's body.
  void run();
  // Ends `run`, and returns false if that is stuck inside NCCL after `limit`.
  bool stop(absl::Duration limit);

 private:
  using Parts = absl::InlinedVector<Job::Part*, 2>;

  // One thread at a time, in a Gpu::Scope. True if the job needs nothing more of the launcher.
  bool advance(const std::shared_ptr<Job>& shared, bool may_block);
  // The parts that can be launched now.
  Parts ready_parts(Job& job, bool may_block);
  bool has_room(const Job& job, bool may_block);
  void wake_engine() const;

  // In launcher_plan.cc.
  bool plan(Job& job);
  absl::Status plan_part(Job& job, Job::Part& part);
  absl::Status find_link(const Job& job, Job::Part& part);
  void plan_lone_message(Job& job);

  // In launcher_enqueue.cc.
  void launch(Job& job, const Parts& parts);
  void finish_launch(Job& job);
  absl::Status connect(const Job& job, const Parts& parts);
  absl::Status split(const Job& job);
  absl::Status enqueue(Job& job, const Parts& parts);
  absl::Status compose(Job& job, const Parts& parts);
  absl::Status give_memory(Job& job, Job::Part& part);
  CUstream stream_of(const Job& job) const { return job.captured ? job.caller_stream : stream_; }

  Gpu& gpu_;
  Links& links_;
  Watchdog& watchdog_;
  CUstream stream_;
  std::shared_ptr<Allocator> allocator_;
  std::weak_ptr<Engine> engine_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Job>> waiting_;
  // Some thread is in `advance`, and owns what follows.
  bool advancing_ = false;
  bool nudged_ = false;
  bool stopping_ = false;

  Program program_;
  std::vector<Ref<Memory>> touched_;
  // The latest job on `stream_`.
  std::weak_ptr<const Job> last_launched_;
  // Set while launches pause so that the cache can be trimmed.
  std::optional<Deadline> trim_pause_;
};

}  // namespace funcol::detail::nccl
