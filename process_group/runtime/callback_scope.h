#pragma once

#include "funcol/process_group/detail/unique_function.h"

namespace funcol::detail {

class Completion;

// While a scope exists, this thread may be running the user's code: a continuation or a deleter.
// What that code sets off runs when the outermost scope ends, so that a chain of continuations does
// not recurse, and nothing blocks while outcomes are still to be published.
class CallbackScope {
 public:
  CallbackScope() { ++depth_; }
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

  static bool active() { return depth_ > 0; }

  struct Task {
    UniqueFunction<void()> run;
    // The next Task, or the marker that ends the list.
    void* next;
    // For a Completion's listener; see `on_ready`.
    const Completion* dependent = nullptr;
  };
  // Both need an active scope. `run_inside` takes ownership, and runs tasks in order before the
  // outermost scope ends. `run_after` runs a task once the scope has ended, so the task may block.
  static void run_inside(Task* task);
  static void run_after(UniqueFunction<void()> task);

 private:
  static inline constinit thread_local int depth_ = 0;
};

}  // namespace funcol::detail
