#include "nccl/process_exit.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/deadline.h"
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

void watch_for_exit() { std::atexit(begin_exit); }

ExitDelay::ExitDelay(absl::Duration limit) {
  auto& delays = process_local<Delays>();
  const std::lock_guard lock(delays.mutex);
  granted_ = !exiting();
  if (!granted_) return;
  ++delays.count;
  delays.until = std::max(delays.until, monotonic_now() + limit);
}

ExitDelay::~ExitDelay() {
  if (!granted_) return;
  auto& delays = process_local<Delays>();
  const std::lock_guard lock(delays.mutex);
  --delays.count;
  delays.ended.notify_all();
}

}  // namespace funcol::detail::nccl
