#include "net/workers.h"

#include <chrono>
#include <utility>

#include "base/thread.h"

namespace funcol::detail::net {

absl::Status Workers::run(absl::AnyInvocable<void()> task) {
  std::unique_lock lock(mutex_);
  if (finishing_) return absl::CancelledError("the world is ending");
  if (tasks_.size() >= idle_) {
    const auto self = running_.emplace(running_.end());
    absl::StatusOr<std::thread> thread =
        start_background_thread("funcol-net", [this, self] { work(self); });
    if (!thread.ok()) {
      running_.erase(self);
      return thread.status();
    }
    *self = *std::move(thread);
    ++idle_;
  }
  tasks_.push_back(std::move(task));
  lock.unlock();
  changed_.notify_one();
  return absl::OkStatus();
}

void Workers::work(Threads::iterator self) {
  constexpr std::chrono::seconds kIdleLimit{2};
  std::unique_lock lock(mutex_);
  while (changed_.wait_for(lock, kIdleLimit, [&] { return finishing_ || !tasks_.empty(); })) {
    if (tasks_.empty()) return;
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    ++idle_;
  }
  --idle_;
  Threads earlier = std::exchange(ended_, {});
  ended_.splice(ended_.end(), running_, self);
  lock.unlock();
  for (std::thread& thread : earlier) thread.join();
}

void Workers::finish() {
  Threads all;
  {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
    all.splice(all.end(), running_);
    all.splice(all.end(), ended_);
  }
  changed_.notify_all();
  for (std::thread& thread : all) thread.join();
}

}  // namespace funcol::detail::net
