#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fork.h"
#include "callback_thread.h"
#include "funcol/process_group/process_group.h"

namespace funcol::python {

// A ProcessGroup that ends when PyTorch says so, and not with its last handle. A backend and its
// Work share it, and any thread may call it.
class TorchGroup {
 public:
  // How long `close` should wait in a program that has failed, whose calls may never be matched.
  static constexpr absl::Duration kLimitAfterFailure = absl::Seconds(1);

  // `note` follows the message of each error.
  static std::shared_ptr<TorchGroup> make(const ProcessGroup& ranks, std::string note);
  TorchGroup(const ProcessGroup& ranks, std::string note);
  ~TorchGroup();

  // Empty once the group has been closed, and in a forked child.
  std::optional<ProcessGroup> find_ranks();
  // As `find_ranks`, but throws DistBackendError.
  ProcessGroup ranks();
  absl::Status why_closed() const;
  // As ProcessGroup::named_subgroup.
  std::shared_ptr<TorchGroup> subgroup(std::string_view name, absl::Span<const int> members,
                                       absl::Duration timeout);
  const std::string& note() const { return note_; }
  bool inherited() const { return fork_guard_.inherited(); }
  // Completes the group's futures, and so runs their callbacks.
  CallbackThread& callbacks() const { return *callbacks_; }
  // How many calls that thread has yet to make. seq_cst, so that a thread that reads 0 makes its
  // own call after them.
  std::atomic<int>& deferred_calls() { return deferred_calls_; }

  // Has `close` wait for `work`, which other ranks need this rank to finish.
  void track(const Work& work);
  // Waits for the callbacks and the tracked work, and leaves the group. It aborts the group if that
  // takes longer than `limit`, or if a signal's handler raises, which it then throws.
  void close(absl::Duration limit = absl::InfiniteDuration());
  // For the interpreter's exit: closes every group of this process, and throws nothing.
  static void close_all(bool failed);

 private:
  bool finish_pending(absl::Duration limit);

  detail::ForkGuard fork_guard_;
  std::string note_;
  std::shared_ptr<CallbackThread> callbacks_ = std::make_shared<CallbackThread>();
  std::atomic<int> deferred_calls_{0};

  std::mutex mutex_;
  std::optional<ProcessGroup> ranks_;
  // Finished work is dropped once the list has doubled.
  std::vector<Work> tracked_;
  size_t next_sweep_ = 0;
};

}  // namespace funcol::python
