#include <utility>

#include "base/status.h"
#include "nccl/gpu_task.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {
namespace {

// A GPU call's stand-in on the host. Runs any transfers that the call makes on the host, and then
// the check: one small round in which the ranks compare fingerprints and pass on a new
// communicator's id.
class HostPart final : public Operation {
 public:
  HostPart(std::shared_ptr<GpuTask> task, size_t index)
      : Operation(task->parts[index].operation->call()),
        task_(std::move(task)),
        part_(task_->parts[index]),
        held_bytes_(part_.operation->held_bytes()) {}

  // The check waits until this rank's inputs are verified, so that no rank verifies the call
  // sooner.
  bool operands_ready() const override {
    const GpuTask::End ending = task_->ending.load();
    if (ending != GpuTask::End::kNone) return ending == GpuTask::End::kRefused;
    return task_->planned.load() && has_left_device(task_->check_after) &&
           task_->inputs_verified() && !task_->ended();
  }

  absl::Status begin(Transfer& transfer) override {
    if (task_->ending.load() == GpuTask::End::kRefused) return task_->cause;
    if (part_.starts_on_host) {
      // Take the planned transfer, but keep the host queue's allocator.
      std::shared_ptr<Allocator> allocator = std::move(transfer.allocator);
      transfer = part_.transfer;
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
      part_.transfer = transfer;
      agree(transfer);
    }
    return more;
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
  bool dropped() const override { return task_->watchdog->congested(); }

  std::string arguments() const override {
    const std::lock_guard lock(task_->describe_mutex);
    return part_.operation->arguments();
  }
  void input_meta(TensorMeta& operands) const override {
    const std::lock_guard lock(task_->describe_mutex);
    part_.operation->input_meta(operands);
  }

 private:
  void agree(Transfer& transfer) {
    agreeing_ = true;
    transfer.device = Device::cpu();
    // The ends of a message must agree on which communicator they use, but may differ in whether it
    // is new.
    const int64_t comm = part_.is_message() ? part_.size : part_.connects;
    transfer.fingerprint = Hash(part_.fingerprint).add(DeviceType::kCuda).add(comm).value();
    const View own_header = View::contiguous(&part_.own_header, sizeof(GpuTask::Header));
    if (part_.is_message_to_peer()) {
      transfer.reset(Pattern::kAllGather);
      transfer.input.add(own_header);
      transfer.output.add(View::parts(part_.headers.data(), sizeof(GpuTask::Header)));
    } else if (part_.connects) {
      transfer.reset(Pattern::kBroadcast);
      transfer.root = 0;
      if (part_.rank == 0) transfer.input.add(own_header);
      transfer.output.add(View::contiguous(part_.headers.data(), sizeof(GpuTask::Header)));
    } else {
      transfer.reset(Pattern::kBarrier);
    }
  }

  std::shared_ptr<GpuTask> task_;
  GpuTask::Part& part_;
  int64_t held_bytes_;
  bool agreeing_ = false;
};

}  // namespace

std::unique_ptr<Operation> make_host_part(const std::shared_ptr<GpuTask>& task, size_t index,
                                          std::function<void()> changed) {
  auto part = std::make_unique<HostPart>(task, index);
  const auto outcome = Ref<Completion>::adopt(new Completion);
  part->queued.completion = outcome.get();
  outcome->on_ready([task, index, check = outcome.get(), changed = std::move(changed)] {
    if (!check->status().ok()) task->end(GpuTask::End::kFailed, check->status());
    task->parts[index].checked.store(check->status().ok());
    task->outcome->note_check_ended();
    changed();
  });
  return part;
}

}  // namespace funcol::detail::nccl
