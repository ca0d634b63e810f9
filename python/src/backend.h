#pragma once

#include <absl/time/time.h>
#include <torch/headeronly/version.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "base/caller.h"
#include "group.h"
#include "interpreter.h"
#include "operands.h"
#include "work.h"

namespace funcol::python {

inline constexpr const char* kBackendName = "funcol";

// PyTorch's calls on CPU tensors, as calls on funcol's buffers. Where PyTorch has renamed a call,
// this class has the old name, to which every supported release forwards.
class TorchBackend final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using WorkPointer = c10::intrusive_ptr<c10d::Work>;

  explicit TorchBackend(std::shared_ptr<TorchGroup> group);
  ~TorchBackend() override;

  const std::string getBackendName() const override { return kBackendName; }
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override;
  uint64_t getSequenceNumberForGroup() override { return calls_.load(std::memory_order_relaxed); }
  void setSequenceNumberForGroup() override {}
  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;

  // In collectives.cc.
  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPointer allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;
  WorkPointer gather(std::vector<Tensors>& outputs, Tensors& inputs,
                     const c10d::GatherOptions& options) override;
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
  WorkPointer gather_single(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& options) override;
#endif
  WorkPointer scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                      const c10d::ScatterOptions& options) override;
  WorkPointer reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input,
                            std::vector<int64_t>& output_splits, std::vector<int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& options) override;
  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  // In sparse.cc.
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;

  WorkPointer send(Tensors& tensors, int destination, int tag) override;
  WorkPointer recv(Tensors& tensors, int source, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    return recv(tensors, kAnyRank, tag);
  }

 private:
  // What a call needs beside its buffers.
  struct Context {
    BufferOptions options() const { return {.timeout = timeout, .owner = operands}; }
    // As with Gloo, a message's timeout runs only while a thread waits for it.
    BufferOptions message_options() const {
      return {.timeout = timeout, .owner = operands, .timeout_from_wait = true};
    }
    BufferReduceOptions options(const c10d::ReduceOp& op) const;
    // Fails the group unless all ranks give the same `name` and `arguments`.
    Work compare(const char* name, std::string arguments) const;

    ProcessGroup ranks;
    SourceLocation where;
    absl::Duration timeout;
    std::shared_ptr<Operands> operands = std::make_shared<Operands>();
  };

  Context prepare(std::chrono::milliseconds timeout = c10d::kUnsetTimeout);
  c10::intrusive_ptr<TorchWork> make_work(TorchWork::Description description);

  // `call` takes the Context, makes funcol's call and does not throw.
  //
  // A hook of DDP's may call collectives from a future's callback, while the backward pass goes on
  // to its next bucket. All ranks must put the two in one order, so a call of that pass that finds
  // callbacks pending is made after them, by their thread. Elsewhere the program may have yet to
  // give the future its callback, so a call is made at once, unless earlier ones are deferred.
  template <class Call>
  c10::intrusive_ptr<TorchWork> start(Context context, TorchWork::Description description,
                                      Call call) {
    c10::intrusive_ptr<TorchWork> work = make_work(std::move(description));
    auto begin = [work, group = group_, context = std::move(context), call = std::move(call)] {
      const Work begun = context.operands->with_results(call(context));
      group->track(begun);
      work->begin(begun);
    };
    CallbackThread& callbacks = group_->callbacks();
    if (!callbacks.is_current() &&
        (group_->deferred_calls().load() > 0 || (in_backward_pass() && callbacks.busy()))) {
      group_->deferred_calls().fetch_add(1);
      callbacks.post({.run = [begin = std::move(begin), group = group_,
                              caller = detail::OnBehalfOf::current_caller()] {
        const detail::OnBehalfOf scope(caller);
        begin();
        group->deferred_calls().fetch_sub(1);
      }});
    } else {
      const WithoutGil released;
      begin();
    }
    return work;
  }
  // As `prepare`. Gloo copies the input of a reduce-scatter at the call, and programs that write it
  // before they wait, as through a DTensor, get the right sum there.
  Context prepare(const c10d::ReduceScatterOptions& options);
  // Starts `count` calls as one Work, once the ranks have compared their lists of inputs. `call`
  // also takes its index.
  template <class Call>
  WorkPointer start_each(Context context, TorchWork::Description description, size_t count,
                         Call call);

  std::shared_ptr<TorchGroup> group_;
  // Both atomics are relaxed: they order nothing.
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<uint64_t> calls_{0};
};

// The only tensor of a list, which is all that one rank may pass.
const at::Tensor& only(const std::vector<at::Tensor>& tensors);

}  // namespace funcol::python
