#include "nccl/process_exit.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/deadline.h"
#include "base/exit_wait.h"
#include "base/fork.h"
#include "nccl/exported.h"

namespace funcol::detail::nccl {
namespace {

// Set under the delays' mutex. Relaxed: other readers only avoid starting new calls.
std::atomic<bool> exit_began{false};

struct Delays {
  std::mutex mutex;
  std::condition_variable ended;
  int count = 0;
  absl::Duration until;
};

void begin_exit() {
  auto& delays = process_local<Delays>();
  std::unique_lock lock(delays.mutex);
  exit_began.store(true, std::memory_order_relaxed);
  delays.ended.wait_for(lock, absl::ToChronoMicroseconds(delays.until - monotonic_now()),
                        [&] { return delays.count == 0; });
}

}  // namespace

bool exiting() { return exit_began.load(std::memory_order_relaxed); }

void watch_for_exit() {
  std::atexit(begin_exit);
  renew_exit_wait();
}

void run_before_exit(absl::FunctionRef<void()> body) {
  auto& delays = process_local<Delays>();
  std::unique_lock lock(delays.mutex);
  if (exiting()) return;
  ++delays.count;
  delays.until = monotonic_now() + kLongestTeardown;
  lock.unlock();
  const absl::Cleanup end_delay = [&] {
    lock.lock();
    --delays.count;
    delays.ended.notify_all();
  };
  body();
}

}  // namespace funcol::detail::nccl
