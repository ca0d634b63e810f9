#include <memory>
#include <optional>
#include <utility>

#include "base/status.h"
#include "nccl/dispatcher.h"
#include "nccl/gpu_task.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {
namespace {

// A GPU call's stand-in on the host. Runs any transfers that the call makes on the host, and then
// the check, in which the ranks compare fingerprints. The check is batched with its neighbours,
// unless some rank needs the headers that its own transfer passes on. The ends of a message then
// find each other's fingerprints in the headers, so that a receiver can first ask for the shape.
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
    if (part_.is_message_to_peer()) {
      if (part_.operation->awaits_shape()) return Batched{CallProgress::kUnmatched, true};
      return Batched{fingerprint(), task_->reads_headers};
    }
    if (part_.is_message() || part_.connects) return std::nullopt;
    return Batched{fingerprint()};
  }

  absl::Status begin(Transfer& transfer) override {
    if (task_->ending.load() == GpuTask::End::kRefused) return task_->cause;
    if (offered_shape_ != nullptr) FUNCOL_RETURN_IF_ERROR(plan_again(*offered_shape_));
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
    if (stage_ == Stage::kCheck) return false;
    if (stage_ == Stage::kHeaders) return take_headers(transfer);
    if (stage_ == Stage::kShape) return take_shape(transfer);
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

  std::optional<MessageShape> message_shape() const override {
    const std::lock_guard lock(task_->describe_mutex);
    return part_.operation->message_shape();
  }
  // The task may not be planned yet, so the shape is kept until `begin`.
  void accept_shape(const MessageShape& shape) override {
    offered_shape_ = std::make_unique<MessageShape>(shape);
  }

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
  // What the transfer in flight carries.
  enum class Stage : uint8_t {
    kOperation,  // One of the call's own transfers.
    kHeaders,    // The headers of a message's ends.
    kShape,      // The sender's shape.
    kCheck,      // The call's fingerprint. This transfer is the last.
  };

  uint64_t fingerprint() const { return with_comm(part_.fingerprint); }

  uint64_t with_comm(uint64_t hash) const {
    // The ends of a message must agree on which communicator they use, but may differ in whether it
    // is new.
    const int64_t comm = part_.is_message() ? part_.size : part_.connects;
    return Hash(hash).add(DeviceType::kCuda).add(comm).value();
  }

  void compare_fingerprints(Transfer& transfer) {
    stage_ = Stage::kCheck;
    transfer.reset(Pattern::kBarrier);
    transfer.device = Device::cpu();
    transfer.fingerprint = fingerprint();
  }

  void agree(Transfer& transfer) {
    compare_fingerprints(transfer);
    if (part_.headers == nullptr) return;
    const View own_header = View::contiguous(&part_.headers->own, sizeof(GpuTask::Header));
    GpuTask::Header* gathered = part_.headers->gathered.data();
    if (part_.is_message()) {
      constexpr CallName kHeaders("headers of a message");
      stage_ = Stage::kHeaders;
      part_.headers->own.fingerprint = fingerprint();
      part_.headers->own.awaits_shape = part_.operation->awaits_shape() ? 1 : 0;
      transfer.fingerprint = with_comm(kHeaders.hash);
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

  bool take_headers(Transfer& transfer) {
    const auto& [sender, receiver] = part_.headers->gathered;
    if (receiver.awaits_shape == 0) {
      queued.progress.fingerprint = fingerprint();
      if (sender.fingerprint == receiver.fingerprint) return false;
      // This disagrees, so that the queue explains the difference.
      compare_fingerprints(transfer);
      return true;
    }
    stage_ = Stage::kShape;
    const bool sending = part_.route.kind == Route::Kind::kSend;
    const std::optional<MessageShape> own = sending ? message_shape() : std::nullopt;
    packed_shape_ = own ? std::make_unique<PackedShape>(*own) : std::make_unique<PackedShape>();
    transfer.reset(Pattern::kPermute);
    transfer.set_message_ends(sending);
    (sending ? transfer.input : transfer.output)
        .add(View::contiguous(packed_shape_.get(), sizeof(PackedShape)));
    return true;
  }

  absl::StatusOr<bool> take_shape(Transfer& transfer) {
    if (const std::optional<MessageShape> shape = packed_shape_->unpack()) {
      FUNCOL_RETURN_IF_ERROR(plan_again(*shape));
    }
    compare_fingerprints(transfer);
    queued.progress.fingerprint = transfer.fingerprint;
    return true;
  }

  // Does nothing unless the call awaits its shape. Such a call is not launched before its check.
  absl::Status plan_again(const MessageShape& shape) {
    const std::lock_guard lock(task_->mutex);
    if (!part_.operation->awaits_shape() || task_->ended()) return absl::OkStatus();
    const std::lock_guard describing(task_->describe_mutex);
    part_.operation->accept_shape(shape);
    FUNCOL_RETURN_IF_ERROR(part_.operation->begin(*part_.transfer));
    part_.fingerprint = part_.transfer->fingerprint;
    return absl::OkStatus();
  }

  std::shared_ptr<GpuTask> task_;
  GpuTask::Part& part_;
  const Watchdog& watchdog_;
  int64_t held_bytes_;
  TensorMeta operands_;
  Stage stage_ = Stage::kOperation;
  // Both are rarely needed, and would make every call's HostPart large.
  std::unique_ptr<MessageShape> offered_shape_;
  std::unique_ptr<PackedShape> packed_shape_;
};

}  // namespace

std::unique_ptr<Operation> make_host_part(const std::shared_ptr<GpuTask>& task, size_t index) {
  return std::make_unique<HostPart>(task, index);
}

}  // namespace funcol::detail::nccl
