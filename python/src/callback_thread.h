#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "funcol/process_group/detail/unique_function.h"

namespace funcol::python {

// Runs tasks in order, on a thread that exists only while there have been tasks lately. Unlike a
// continuation, a task may call collectives and wait for them. Any thread may call this class.
class CallbackThread : public std::enable_shared_from_this<CallbackThread> {
 public:
  // Neither function throws.
  struct Task {
    // Comes first, if set. It waits only for funcol, and so is sure to end.
    detail::UniqueFunction<void()> wait = nullptr;
    detail::UniqueFunction<void()> run;
    // Lets a further thread take this task once an earlier `run` has lasted a second, since that
    // one may be waiting for this one.
    bool may_overtake = false;
  };

  void post(Task task);
  bool is_current() const { return current_ == this; }
  // Whether a task is running or is still to run.
  bool busy();
  // For a task: runs the next task, if there is one.
  bool run_next();
  // Lets the threads end as soon as no task is left.
  void release_threads();
  // As wait_interruptibly.
  bool wait_until_idle(absl::Duration limit);

 private:
  // The next three functions need `mutex_`.
  void add_thread_if_needed();
  bool may_start_next() const;
  void run_front(std::unique_lock<std::mutex>& lock);
  void serve();

  static inline thread_local const CallbackThread* current_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  // The tasks that have been taken, and those of them that are in `wait`.
  int running_ = 0;
  int waiting_ = 0;
  // When the first of the running tasks came to its `run`.
  std::optional<absl::Duration> running_since_;
  int idle_threads_ = 0;
  bool released_ = false;
};

}  // namespace funcol::python
