// Letting time pass in a test. A plain sleep proves nothing on a busy machine, where the threads
// that the test watches may not run at all while it lasts.
#pragma once

#include <absl/time/time.h>

#include <thread>

namespace funcol::test {

// Sleeps for `duration`, and for as much longer as it takes every other thread of this process
// and of its descendants to run, again and again. Call this before checking that the threads did
// not do something, or that they have got stuck.
void let_threads_run_for(absl::Duration duration);

// Moves funcol's clock on by `duration` in a fraction of that time, and runs its timers on the way.
// For ranks that are threads: the clocks of other processes stay behind.
void fast_forward(absl::Duration duration);

// Calls fast_forward on a thread, for a test whose own threads are blocked until a timer fires.
[[nodiscard]] inline std::jthread fast_forward_in_background(absl::Duration duration) {
  return std::jthread([duration] { fast_forward(duration); });
}

}  // namespace funcol::test
