#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "funcol/process_group/message.h"
#include "funcol/process_group/work.h"
#include "group.h"
#include "interpreter.h"

namespace funcol::python {

bool in_backward_pass();

// One call, as PyTorch sees it. Unlike funcol's Work, it does not keep a destroyed group alive.
class TorchWork final : public c10d::Work {
 public:
  struct Description {
    c10d::OpType type;
    // For PyTorch's profiler, which also shows the shapes of `inputs`.
    const char* title;
    c10::ArrayRef<at::Tensor> inputs = {};
    std::vector<at::Tensor> results = {};
    // Only for a receive.
    std::shared_ptr<const Envelope> envelope = {};
  };

  TorchWork(std::shared_ptr<TorchGroup> group, int rank, uint64_t sequence,
            Description description);

  // Called once. Until then the work is pending.
  void begin(const funcol::Work& work);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }
  void abort() override;

  // Waits, and gives funcol's own outcome. Throws what `check` does, or once `limit` has passed.
  absl::Status outcome(absl::Duration limit = absl::InfiniteDuration(),
                       absl::FunctionRef<void()> check = handle_signals);

 private:
  bool has_begun() const { return begun_.load(std::memory_order_acquire); }
  bool await_beginning(absl::Duration limit);
  // Once the work has begun. Empty while its group is being destroyed. It may be the group's last
  // handle, so it must go without the GIL.
  std::optional<funcol::Work> work() const;
  // For work that has finished: passes its outcome on to the base class, and returns it.
  absl::Status conclude(const funcol::Work& finished);
  // Waits, for the work's future, and returns its error or null. Ctrl-C is an error once
  // `interrupts` differs from `interrupts_before`, since the main thread cannot see it from within
  // a future.
  std::exception_ptr await_error(int interrupts_before);
  void complete(c10::ivalue::Future& future, std::exception_ptr error) const;

  std::shared_ptr<TorchGroup> group_;
  uint64_t sequence_;
  std::vector<at::Tensor> results_;
  std::shared_ptr<const Envelope> envelope_;
  // Releases the next two fields. Set with the base class's mutex, whose condition variable tells
  // of it.
  std::atomic<bool> begun_{false};
  detail::Ref<detail::Completion> completion_;
  std::weak_ptr<const detail::KeepAlive> keep_alive_;
  std::once_flag concluded_;
  // Guarded by the base class's mutex.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace funcol::python
