#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "funcol/process_group/message.h"
#include "funcol/process_group/work.h"
#include "group.h"

namespace funcol::python {

// One call, as PyTorch sees it.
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
  ~TorchWork() override;

  // Called once. Until then the work is pending.
  void begin(funcol::Work work);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }
  void abort() override;

  // Waits, and gives funcol's own outcome. Throws only for a signal, or once `limit` has passed.
  absl::Status outcome(absl::Duration limit = absl::InfiniteDuration());

 private:
  bool has_begun() const { return begun_.load(std::memory_order_acquire); }
  bool await_beginning(absl::Duration limit);
  // Once the work has finished: passes its outcome on to the base class, and returns it.
  absl::Status conclude();
  void complete(c10::ivalue::Future& future);

  std::shared_ptr<TorchGroup> group_;
  uint64_t sequence_;
  std::vector<at::Tensor> results_;
  std::shared_ptr<const Envelope> envelope_;
  // Releases `work_`. Set with the base class's mutex, whose condition variable tells of it.
  std::atomic<bool> begun_{false};
  funcol::Work work_;
  std::once_flag concluded_;
  // Guarded by the base class's mutex.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace funcol::python
