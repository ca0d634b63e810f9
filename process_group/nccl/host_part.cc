#include <utility>

#include "base/status.h"
#include "nccl/job.h"
#include "nccl/watchdog.h"

namespace funcol::detail::nccl {
namespace {

// A GPU call's stand-in on the host. It runs whatever the call transfers on the host, and then one
// small round in which the ranks compare fingerprints and pass on a new communicator's id.
class HostPart final : public Operation {
 public:
  HostPart(std::shared_ptr<Job> job, size_t index)
      : Operation(job->parts[index].operation->call()),
        job_(std::move(job)),
        part_(job_->parts[index]),
        held_bytes_(part_.operation->held_bytes()) {}

  // No rank may certify a call whose input, on this rank, is not yet certain.
  bool operands_ready() const override {
    const Job::End ending = job_->ending.load();
    if (ending != Job::End::kNone) return ending == Job::End::kRefused;
    return job_->planned.load() && has_left_device(job_->check_after) && job_->inputs_certified() &&
           !job_->ended();
  }

  absl::Status begin(Transfer& transfer) override {
    if (job_->ending.load() == Job::End::kRefused) return job_->cause;
    if (!part_.starts_on_host) {
      agree(transfer);
      return absl::OkStatus();
    }
    adopt(transfer, part_.transfer);
    return absl::OkStatus();
  }

  absl::StatusOr<bool> resume(Transfer& transfer) override {
    if (agreeing_) return false;
    const std::lock_guard lock(job_->mutex);
    FUNCOL_ASSIGN_OR_RETURN(const bool more, part_.operation->resume(transfer));
    if (more && !transfer.device.is_cpu()) {
      part_.transfer = transfer;
      agree(transfer);
    }
    return more;
  }

  // The results are published only after all of the job's checks.
  void for_each_result(absl::FunctionRef<void(const Completion&)> visit) const override {
    visit(*job_->results[&part_ - job_->parts.data()]);
    visit(*job_->results.back());
  }
  void for_each_pending_operand(absl::FunctionRef<void(Completion&)> visit) const override {
    const std::lock_guard lock(job_->words_mutex);
    if (!job_->planned.load()) part_.operation->for_each_pending_operand(visit);
  }
  uint64_t device_sequence() const override { return job_->number; }

  int64_t held_bytes() const override { return held_bytes_; }
  bool dropped() const override { return job_->watchdog->congested(); }

  std::string arguments() const override {
    const std::lock_guard lock(job_->words_mutex);
    return part_.operation->arguments();
  }
  void sketch(TensorMeta& operands) const override {
    const std::lock_guard lock(job_->words_mutex);
    part_.operation->sketch(operands);
  }

 private:
  static void adopt(Transfer& lanes, const Transfer& planned) {
    std::shared_ptr<Allocator> allocator = std::move(lanes.allocator);
    lanes = planned;
    lanes.allocator = std::move(allocator);
  }

  void agree(Transfer& transfer) {
    agreeing_ = true;
    transfer.device = Device::cpu();
    // The ends of a message may differ in whether their link is new, but not in which link it is.
    const int64_t link = part_.is_message() ? part_.size : part_.connects;
    transfer.fingerprint = Hash(part_.fingerprint).add(DeviceType::kCuda).add(link).value();
    const View told = View::contiguous(&part_.told, sizeof(Job::Header));
    if (part_.is_message() && part_.link != nullptr) {
      transfer.reset(Pattern::kAllGather);
      transfer.input.add(told);
      transfer.output.add(View::parts(part_.heard.data(), sizeof(Job::Header)));
    } else if (part_.connects) {
      transfer.reset(Pattern::kBroadcast);
      transfer.root = 0;
      if (part_.rank == 0) transfer.input.add(told);
      transfer.output.add(View::contiguous(part_.heard.data(), sizeof(Job::Header)));
    } else {
      transfer.reset(Pattern::kBarrier);
    }
  }

  std::shared_ptr<Job> job_;
  Job::Part& part_;
  int64_t held_bytes_;
  bool agreeing_ = false;
};

}  // namespace

std::unique_ptr<Operation> make_host_part(const std::shared_ptr<Job>& job, size_t index,
                                          std::function<void()> changed) {
  auto part = std::make_unique<HostPart>(job, index);
  const auto outcome = Ref<Completion>::adopt(new Completion);
  part->queued.completion = outcome.get();
  outcome->on_ready([job, index, check = outcome.get(), changed = std::move(changed)] {
    if (!check->status().ok()) job->end(Job::End::kFailed, check->status());
    job->parts[index].checked.store(check->status().ok());
    if (job->checks_pending.fetch_sub(1) == 1) job->outcome->note_checked();
    changed();
  });
  return part;
}

}  // namespace funcol::detail::nccl
