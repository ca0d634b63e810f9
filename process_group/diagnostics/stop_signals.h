// Delays a death by SIGTERM, SIGINT or SIGHUP until the process's ranks have saved their flight
// records. A signal is caught only if it has its default action, and still ends the process.
#pragma once

#include <absl/functional/function_ref.h>

#include "base/fork.h"

namespace funcol::detail {

// While any such object exists, a stop signal holds the thread that it interrupts, for 2 s at most.
// The thread is held because a system call that returned EINTR would let the program run on.
class StopSignalDelay {
 public:
  StopSignalDelay();
  StopSignalDelay(const StopSignalDelay&) = delete;
  StopSignalDelay& operator=(const StopSignalDelay&) = delete;
  ~StopSignalDelay();

 private:
  ForkGuard fork_guard_;
};

// Whether a stop signal is being delayed.
bool stop_signal_is_pending();

// For a thread that needs something that the held thread may have. Lets the held thread run until
// `done`, or for a moment, and then sends the signal again. Does nothing if no signal is pending.
void resume_held_thread_until(absl::FunctionRef<bool()> done);

}  // namespace funcol::detail
