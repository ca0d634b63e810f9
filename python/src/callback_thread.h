#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

namespace funcol::python {

// Runs tasks in order, on a thread that exists only while there have been tasks lately. Unlike a
// continuation, a task may call collectives and wait for them. Any thread may call this class.
class CallbackThread : public std::enable_shared_from_this<CallbackThread> {
 public:
  // A task does not throw.
  using Task = absl::AnyInvocable<void()>;

  void post(Task task);
  bool is_current() const { return current_ == this; }
  // Whether a task is running or is still to run.
  bool busy();
  // For a task: runs the next task, if there is one.
  bool run_next();
  // As wait_interruptibly.
  bool wait_until_idle(absl::Duration limit);

 private:
  void run();

  static inline thread_local const CallbackThread* current_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  int unfinished_ = 0;
  bool has_thread_ = false;
};

}  // namespace funcol::python
