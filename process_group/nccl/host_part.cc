#include <utility>

#include "base/status.h"
#include "nccl/dispatcher.h"
#include "nccl/gpu_task.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {
namespace {

// A GPU call's stand-in on the host. Runs any transfers that the call makes on the host, and then
// the check, in which the ranks compare fingerprints. The check is batched with its neighbours,
// unless some rank needs the headers that its own transfer passes on.
class HostPart final : public Operation {
 public:
  HostPart(std::shared_ptr<GpuTask> task, size_t index)
      : Operation(task->parts[index].operation->call()),
        task_(std::move(task)),
        part_(task_->parts[index]),
        watchdog_(*task_->watchdog),
        held_bytes_(part_.operation->held_bytes()) {
    // Copied while it is in this core's cache.
    if (task_->planned.load()) part_.operation->input_meta(operands_);
  }

  // The check waits until this rank's inputs are verified, so that no rank verifies the call
  // sooner.
  bool operands_ready() const override {
    const GpuTask::End ending = task_->ending.load();
    if (ending != GpuTask::End::kNone) return ending == GpuTask::End::kRefused;
    return task_->planned.load() && has_left_device(task_->check_after) &&
           task_->inputs_verified() && !task_->ended();
  }

  std::optional<Batched> batched() const override {
    if (task_->ending.load() == GpuTask::End::kRefused || part_.starts_on_host) return std::nullopt;
    if (part_.is_message_to_peer()) return Batched{fingerprint(), task_->reads_headers};
    if (part_.is_message() || part_.connects) return std::nullopt;
    return Batched{fingerprint()};
  }

  absl::Status begin(Transfer& transfer) override {
    if (task_->ending.load() == GpuTask::End::kRefused) return task_->cause;
    if (part_.starts_on_host) {
      // Take the planned transfer, but keep the host queue's allocator.
      std::shared_ptr<Allocator> allocator = std::move(transfer.allocator);
      transfer = *part_.transfer;
      transfer.allocator = std::move(allocator);
    } else {
      agree(transfer);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (agreeing_) return false;
    const std::lock_guard lock(task_->mutex);
    FUNCOL_ASSIGN_OR_RETURN(const bool more, part_.operation->resume(transfer));
    if (more && !transfer.device.is_cpu()) {
      *part_.transfer = transfer;
      agree(transfer);
    }
    return more;
  }

  void conclude(const absl::Status& outcome) override {
    if (!outcome.ok()) task_->end(GpuTask::End::kFailed, outcome);
    part_.checked.store(outcome.ok());
    task_->outcome->note_check_ended();
    if (task_->launched.load()) return;
    if (const std::shared_ptr<Dispatcher> owner = task_->outcome->dispatcher.lock())
      owner->notify();
  }

  // The results are published only after all of the task's checks.
  void for_each_result(absl::FunctionRef<void(const Completion&)> visit) const override {
    visit(*task_->results[&part_ - task_->parts.data()]);
    visit(*task_->results.back());
  }
  void for_each_pending_operand(absl::FunctionRef<void(Completion&)> visit) const override {
    const std::lock_guard lock(task_->describe_mutex);
    if (!task_->planned.load()) part_.operation->for_each_pending_operand(visit);
  }
  uint64_t device_sequence() const override { return task_->number; }

  int64_t held_bytes() const override { return held_bytes_; }
  bool dropped() const override { return watchdog_.congested(); }

  std::string arguments() const override {
    const std::lock_guard lock(task_->describe_mutex);
    return part_.operation->arguments();
  }
  void input_meta(TensorMeta& operands) const override {
    if (operands_.count > 0) {
      operands = operands_;
      return;
    }
    const std::lock_guard lock(task_->describe_mutex);
    part_.operation->input_meta(operands);
  }

 private:
  uint64_t fingerprint() const {
    // The ends of a message must agree on which communicator they use, but may differ in whether it
    // is new.
    const int64_t comm = part_.is_message() ? part_.size : part_.connects;
    return Hash(part_.fingerprint).add(DeviceType::kCuda).add(comm).value();
  }

  void agree(Transfer& transfer) {
    agreeing_ = true;
    transfer.device = Device::cpu();
    transfer.fingerprint = fingerprint();
    if (part_.headers == nullptr) return transfer.reset(Pattern::kBarrier);
    const View own_header = View::contiguous(&part_.headers->own, sizeof(GpuTask::Header));
    GpuTask::Header* gathered = part_.headers->gathered.data();
    if (part_.is_message()) {
      transfer.reset(Pattern::kAllGather);
      transfer.input.add(own_header);
      transfer.output.add(View::parts(gathered, sizeof(GpuTask::Header)));
    } else {
      transfer.reset(Pattern::kBroadcast);
      transfer.root = 0;
      if (part_.rank == 0) transfer.input.add(own_header);
      transfer.output.add(View::contiguous(gathered, sizeof(GpuTask::Header)));
    }
  }

  std::shared_ptr<GpuTask> task_;
  GpuTask::Part& part_;
  const Watchdog& watchdog_;
  int64_t held_bytes_;
  TensorMeta operands_;
  bool agreeing_ = false;
};

}  // namespace

std::unique_ptr<Operation> make_host_part(const std::shared_ptr<GpuTask>& task, size_t index) {
  return std::make_unique<HostPart>(task, index);
}

}  // namespace funcol::detail::nccl
