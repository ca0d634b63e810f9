#include "callback_thread.h"

#include <chrono>
#include <thread>
#include <utility>

#include "waiting.h"

namespace funcol::python {

void CallbackThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (!has_thread_) std::thread([self = shared_from_this()] { self->run(); }).detach();
  has_thread_ = true;
  tasks_.push_back(std::move(task));
  ++unfinished_;
  changed_.notify_all();
}

bool CallbackThread::busy() {
  const std::lock_guard lock(mutex_);
  return unfinished_ > 0;
}

bool CallbackThread::run_next() {
  std::unique_lock lock(mutex_);
  if (tasks_.empty()) return false;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  task();
  // What the task holds may need Python, which can end once this thread is idle.
  task = nullptr;
  lock.lock();
  if (--unfinished_ == 0) changed_.notify_all();
  return true;
}

bool CallbackThread::wait_until_idle(absl::Duration limit) {
  return wait_interruptibly(mutex_, changed_, limit, [this] { return unfinished_ == 0; });
}

void CallbackThread::run() {
  constexpr std::chrono::seconds kLinger(5);
  current_ = this;
  for (bool needed = true; needed;) {
    while (run_next()) {
    }
    std::unique_lock lock(mutex_);
    needed = has_thread_ = changed_.wait_for(lock, kLinger, [this] { return !tasks_.empty(); });
  }
}

}  // namespace funcol::python
