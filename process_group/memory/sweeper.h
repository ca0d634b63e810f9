#pragma once

#include <mutex>
#include <vector>

#include "base/fork.h"
#include "funcol/process_group/detail/unique_function.h"

namespace funcol::detail {

// Runs deferred frees, which must wait for another process to stop or exit. A background thread
// retries the tasks while any remain, since the program may never call funcol again.
class Sweeper {
 public:
  // Returns true when finished. A task may outlive the world group, so it must own what it reads.
  using Task = UniqueFunction<bool()>;

  static Sweeper& instance() { return process_local<Sweeper>(); }

  // Safe to call from a task.
  void add(Task task);
  // Tries every task now.
  void sweep();

 private:
  // Needs `mutex_`.
  void start_thread();
  void sweep_until_empty();

  // Held while tasks run, and taken before `mutex_`.
  std::mutex running_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool has_thread_ = false;
};

}  // namespace funcol::detail
