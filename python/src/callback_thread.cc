#include "callback_thread.h"

#include <chrono>
#include <thread>
#include <utility>

#include "base/deadline.h"
#include "waiting.h"

namespace funcol::python {

void CallbackThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  add_thread_if_needed();
  changed_.notify_all();
}

bool CallbackThread::busy() {
  const std::lock_guard lock(mutex_);
  return running_ > 0 || !tasks_.empty();
}

bool CallbackThread::run_next() {
  std::unique_lock lock(mutex_);
  if (tasks_.empty()) return false;
  run_front(lock);
  return true;
}

void CallbackThread::release_threads() {
  const std::lock_guard lock(mutex_);
  released_ = true;
  changed_.notify_all();
}

bool CallbackThread::wait_until_idle(absl::Duration limit) {
  return wait_interruptibly(mutex_, changed_, limit,
                            [this] { return running_ == 0 && tasks_.empty(); });
}

void CallbackThread::add_thread_if_needed() {
  if (idle_threads_ > 0 || tasks_.empty() || (running_ > 0 && !tasks_.front().may_overtake)) return;
  std::thread([self = shared_from_this()] { self->serve(); }).detach();
  ++idle_threads_;
}

bool CallbackThread::may_start_next() const {
  constexpr absl::Duration kLongRun = absl::Seconds(1);
  if (tasks_.empty()) return false;
  return running_ == 0 || (tasks_.front().may_overtake && waiting_ == 0 && running_since_ &&
                           detail::monotonic_now() - *running_since_ >= kLongRun);
}

void CallbackThread::run_front(std::unique_lock<std::mutex>& lock) {
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  ++running_;
  ++waiting_;
  add_thread_if_needed();
  lock.unlock();
  if (task.wait) task.wait();
  lock.lock();
  --waiting_;
  if (!running_since_) running_since_ = detail::monotonic_now();
  lock.unlock();
  task.run();
  // What the task holds may need Python, which can end once no task is left.
  task = {};
  lock.lock();
  if (--running_ > 0) return;
  running_since_.reset();
  if (tasks_.empty()) changed_.notify_all();
}

void CallbackThread::serve() {
  constexpr std::chrono::milliseconds kLook(100);
  // The thread ends after five seconds with nothing to do.
  constexpr int kMostIdleLooks = 50;
  current_ = this;
  std::unique_lock lock(mutex_);
  const auto is_done = [this] { return released_ && tasks_.empty(); };
  for (int looks = 0; !is_done() && (looks < kMostIdleLooks || !tasks_.empty()); ++looks) {
    changed_.wait_for(lock, kLook, [&] { return may_start_next() || is_done(); });
    if (!may_start_next()) continue;
    --idle_threads_;
    run_front(lock);
    ++idle_threads_;
    looks = 0;
  }
  --idle_threads_;
}

}  // namespace funcol::python
