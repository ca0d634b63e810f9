#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

namespace funcol::detail::net {

// Threads for tasks that block, as Gloo's calls do. No task waits for another's thread, and a
// thread that has been idle for a while ends.
class Workers {
 public:
  ~Workers() { finish(); }

  absl::Status run(absl::AnyInvocable<void()> task);
  // Waits for all tasks, and refuses more.
  void finish();

 private:
  using Threads = std::list<std::thread>;

  void work(Threads::iterator self);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<absl::AnyInvocable<void()>> tasks_;
  size_t idle_ = 0;
  bool finishing_ = false;
  Threads running_;
  // At most one: each thread that ends joins the one before it.
  Threads ended_;
};

}  // namespace funcol::detail::net
