#include "memory/sweeper.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/thread.h"

namespace funcol::detail {

void Sweeper::add(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  start_thread();
}

void Sweeper::sweep() {
  const std::lock_guard one_at_a_time(running_);
  std::unique_lock lock(mutex_);
  std::vector<Task> tried = std::exchange(tasks_, {});
  lock.unlock();
  std::erase_if(tried, [](Task& task) { return task(); });
  lock.lock();
  std::ranges::move(tried, std::back_inserter(tasks_));
  if (!tasks_.empty()) start_thread();
}

void Sweeper::start_thread() {
  if (has_thread_) return;
  // The thread may outlive main, as this object does. If the thread cannot start, the next sweep
  // tries again.
  absl::StatusOr<std::thread> thread =
      start_background_thread("funcol-sweeper", [this] { sweep_until_empty(); });
  has_thread_ = thread.ok();
  if (has_thread_) thread->detach();
}

void Sweeper::sweep_until_empty() {
  constexpr absl::Duration kLongestPause = absl::Milliseconds(100);
  for (absl::Duration pause = absl::Milliseconds(1);; pause = std::min(2 * pause, kLongestPause)) {
    absl::SleepFor(pause);
    sweep();
    const std::lock_guard lock(mutex_);
    has_thread_ = !tasks_.empty();
    if (!has_thread_) return;
  }
}

}  // namespace funcol::detail
