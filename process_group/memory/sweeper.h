#pragma once

#include <absl/functional/any_invocable.h>

#include <mutex>
#include <vector>

#include "base/fork.h"

namespace funcol::detail {

// Frees memory that has to wait for another process to stop or to end. A thread retries the tasks
// for as long as there are any, since the program may never call funcol again.
class Sweeper {
 public:
  // Returns true once it is done. It must own whatever it reads, since it may outlive the world.
  using Task = absl::AnyInvocable<bool()>;

  static Sweeper& instance() { return process_local<Sweeper>(); }

  // A task may call this.
  void add(Task task);
  // Tries every task now.
  void sweep();

 private:
  // With `mutex_` held.
  void start_thread();
  void sweep_until_empty();

  // Held while tasks run, and taken before `mutex_`.
  std::mutex running_;
  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool has_thread_ = false;
};

}  // namespace funcol::detail
