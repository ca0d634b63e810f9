#pragma once

#include <absl/functional/any_invocable.h>

namespace funcol::detail {

class Completion;

// Marks this thread as one that may be running the user's code: a continuation or a deleter. What
// that code sets off runs when the outermost scope ends, so that a chain of continuations does not
// recurse, and nothing blocks while outcomes are still to be published.
class CallbackScope {
 public:
  CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

  static bool active() { return depth_ > 0; }

  struct Task {
    absl::AnyInvocable<void()> run;
    // A Task, or whatever ends the list that it is in.
    void* next;
    // For a Completion's listener; see `on_ready`.
    const Completion* dependent = nullptr;
  };
  // Both need an active scope. The first takes ownership, and runs its tasks in order, inside it;
  // the second afterwards, and may block.
  static void run_inside(Task* task);
  static void run_after(absl::AnyInvocable<void()> task);

 private:
  static inline constinit thread_local int depth_ = 0;
};

}  // namespace funcol::detail
