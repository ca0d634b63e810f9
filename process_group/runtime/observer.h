#pragma once

#include <absl/time/time.h>
#include <absl/types/span.h>

#include <utility>

#include "funcol/process_group/detail/completion.h"

namespace funcol {
class ProcessGroup;
}  // namespace funcol

namespace funcol::detail {

struct Request;

// Sees the calls and the waits of one thread, which both makes and destroys the observer.
class Observer {
 public:
  Observer() : outer_(std::exchange(innermost_, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer();

  static bool any() { return innermost_ != nullptr; }
  // Calls that have passed their checks and are about to be queued. `joined` is null, or finishes
  // when they all have.
  static void tell_calls(const ProcessGroup& group, absl::Span<Request> requests,
                         Completion* joined);
  // Reports a wait for `work`, or a continuation that takes `work` as input.
  static void tell_use(const Completion& work, absl::Duration blocked);

  // Hides what the library does on its own account.
  class Pause {
   public:
    Pause() : hidden_(std::exchange(innermost_, nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { innermost_ = hidden_; }

   private:
    Observer* hidden_;
  };

 protected:
  virtual void on_calls(const ProcessGroup& group, absl::Span<Request> requests,
                        Completion* joined) = 0;
  virtual void on_use(const Completion& work, absl::Duration blocked) = 0;

 private:
  static inline thread_local Observer* innermost_ = nullptr;

  Observer* outer_;
};

}  // namespace funcol::detail
