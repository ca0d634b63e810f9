#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "nccl/job.h"
#include "nccl/links.h"
#include "nccl/program.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {

// Gives a rank's jobs to its GPU in call order, on one stream. The caller does it if nothing stands
// in the way. Whatever must wait, for an operand or for the other ranks, is left to a thread: that
// includes each first use of a communicator for a kind of call, in which NCCL blocks for its peers.
class Launcher {
 public:
  Launcher(Gpu& gpu, Links& links, const Watchdog& watchdog, CUstream stream,
           std::shared_ptr<Allocator> allocator, std::weak_ptr<Engine> engine);

  void submit(std::shared_ptr<Job> job);
  // Something that a waiting job needs may have happened.
  void nudge();

  // The thread's body.
  void run();
  // Ends `run`, and returns false if that is stuck inside NCCL after `limit`.
  bool stop(absl::Duration limit);

 private:
  // One thread at a time, in a Gpu::Scope. True if the job needs nothing more of the launcher.
  bool advance(Job& job, bool may_block);
  bool plan(Job& job);
  absl::Status plan_part(Job& job, Job::Part& part);
  absl::Status find_link(const Job& job, Job::Part& part);
  void launch(Job& job);
  absl::Status connect(Job& job);
  absl::Status enqueue(Job& job, CUstream stream);
  absl::Status compose(Job& job, CUstream stream);
  absl::Status give_memory(Job& job, const Job::Part& part, Transfer& transfer, CUstream stream);
  void wake_engine() const;

  Gpu& gpu_;
  Links& links_;
  const Watchdog& watchdog_;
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
  EventRef last_done_;
};

}  // namespace funcol::detail::nccl
