// The order of launches, and deciding what each needs first.
#include "nccl/launcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/status.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

// Calls of one kind use the same connections: NCCL picks its algorithm by type, op and size.
uint64_t kind_of(const Job::Part& part) {
  const Transfer& transfer = part.transfer;
  Hash kind;
  kind.add(part.route.kind).add(part.route.peer).add(transfer.pattern).add(transfer.uneven);
  if (reduces(transfer.pattern))
    kind.add(transfer.dtype).add(transfer.op).add(transfer.reproducible);
  if (has_root(transfer.pattern)) kind.add(transfer.root);
  if (transfer.pattern == Pattern::kPermute) kind.add(transfer.destination).add(transfer.source);
  const Side& side = transfer.input.views().empty() ? transfer.output : transfer.input;
  if (!side.views().empty()) kind.add(std::bit_width(static_cast<uint64_t>(side.piece(0).bytes)));
  // An empty piece is not sent, and so connects nothing.
  for (const Side* each : {&transfer.input, &transfer.output}) {
    if (!each->listed()) continue;
    for (const View& piece : each->views()) kind.add(piece.bytes > 0);
  }
  return kind.value();
}

absl::Status check_own_messages(const Job& job) {
  int unmatched = 0;
  for (const Job::Part& part : job.parts) {
    if (part.route.kind == Route::Kind::kCollective || part.route.peer != job.group->rank())
      continue;
    unmatched += part.route.kind == Route::Kind::kSend ? 1 : -1;
  }
  if (unmatched == 0) return absl::OkStatus();
  return refuse(
      job.parts.front().operation->call(),
      invalid("on a GPU, a rank's message to itself needs both its ends in one exchange"));
}

}  // namespace

Launcher::Launcher(Gpu& gpu, Links& links, const Watchdog& watchdog, CUstream stream,
                   std::shared_ptr<Allocator> allocator, std::weak_ptr<Engine> engine)
    : gpu_(gpu),
      links_(links),
      watchdog_(watchdog),
      stream_(stream),
      allocator_(std::move(allocator)),
      engine_(std::move(engine)) {}

void Launcher::submit(std::shared_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  if (advancing_ || !waiting_.empty()) {
    waiting_.push_back(std::move(job));
    return;
  }
  advancing_ = true;
  lock.unlock();
  const bool launched = advance(*job, false);
  lock.lock();
  advancing_ = false;
  if (!launched) waiting_.push_front(std::move(job));
  if (!waiting_.empty()) changed_.notify_all();
}

void Launcher::nudge() {
  const std::lock_guard lock(mutex_);
  nudged_ = true;
  if (!waiting_.empty()) changed_.notify_all();
}

void Launcher::run() {
  // Not all that a job can wait for nudges: an operand from the host, or the GPU's progress.
  constexpr auto kRetry = std::chrono::microseconds(200);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || (!waiting_.empty() && !advancing_); });
    if (stopping_ || exiting()) return;
    std::shared_ptr<Job> job = waiting_.front();
    advancing_ = true;
    nudged_ = false;
    lock.unlock();
    bool launched = false;
    {
      const Gpu::Scope scope(gpu_);
      launched = advance(*job, true);
    }
    lock.lock();
    advancing_ = false;
    if (stopping_) changed_.notify_all();
    if (launched) {
      waiting_.pop_front();
    } else {
      changed_.wait_for(lock, kRetry, [&] { return nudged_ || stopping_; });
    }
  }
}

bool Launcher::stop(absl::Duration limit) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  return changed_.wait_for(lock, absl::ToChronoMicroseconds(limit), [&] { return !advancing_; });
}

bool Launcher::advance(Job& job, bool may_block) {
  if (!job.planned.load()) {
    if (!plan(job)) return false;
    wake_engine();
  }
  if (job.ended() || job.host_only) return true;
  if (job.checks_first && !(may_block && job.certified())) return false;
  // A split needs a parent with no work in flight.
  if (job.split && last_done_ != nullptr && !last_done_->passed().value_or(true)) return false;
  if (watchdog_.congested()) return false;
  launch(job);
  return true;
}

// False if an operand is not ready.
bool Launcher::plan(Job& job) {
  const std::lock_guard lock(job.mutex);
  if (job.ended()) return true;
  for (const Job::Part& part : job.parts) {
    if (!part.operation->operands_ready()) return false;
  }
  // A capture can depend on nothing that is still running outside it.
  for (const std::weak_ptr<const Job>& weak : job.upstream) {
    const std::shared_ptr<const Job> operand = weak.lock();
    if (job.captured && operand != nullptr && !operand->captured && operand->enqueued() &&
        !operand->done->passed().value_or(true)) {
      return false;
    }
  }
  absl::Status verdict;
  for (Job::Part& part : job.parts) {
    if (verdict.ok()) verdict = plan_part(job, part);
  }
  job.host_only = std::all_of(job.parts.begin(), job.parts.end(), [](const Job::Part& part) {
    return part.operation->device() == Device::cpu();
  });
  if (verdict.ok() && !job.host_only) verdict = check_own_messages(job);
  if (!verdict.ok()) {
    job.end(Job::End::kRefused, verdict);
  } else if (!job.host_only) {
    for (Job::Part& part : job.parts) {
      if (verdict.ok()) verdict = find_link(job, part);
      part.kind = kind_of(part);
      const bool cold = part.link != nullptr && !part.link->warm.contains(part.kind);
      const bool own = part.route.kind != Route::Kind::kCollective && part.link == nullptr;
      job.checks_first |= cold || own || part.starts_on_host || part.transfer.check_first;
    }
    job.checks_first |= job.captured || job.split.has_value();
    if (!verdict.ok()) job.end(Job::End::kFailed, verdict);
  }
  job.planned.store(true);
  return true;
}

absl::Status Launcher::plan_part(Job& job, Job::Part& part) {
  const Call& call = part.operation->call();
  call.pass_options(part.transfer);
  {
    // The flight recorder may be describing the call.
    const std::lock_guard lock(job.words_mutex);
    FUNCOL_RETURN_IF_ERROR(part.operation->begin(part.transfer));
  }
  const Device device = part.operation->device().value_or(Device::cpu());
  if (device != job.parts.front().operation->device()) {
    return refuse(call, invalid("the tensors of one exchange are on different devices"));
  }
  if (!device.is_cpu() && device != gpu_.device()) {
    return refuse(call, invalid("this rank works on ", gpu_.device(), ", not on ", device));
  }
  part.fingerprint = part.transfer.fingerprint;
  part.starts_on_host = part.transfer.device.is_cpu();
  return absl::OkStatus();
}

// Ranks plan their calls in one order, so they agree on which links exist.
absl::Status Launcher::find_link(const Job& job, Job::Part& part) {
  const Communicator& group = *job.group;
  const bool message = part.route.kind != Route::Kind::kCollective;
  part.rank = group.rank();
  part.size = group.size();
  part.peer = part.route.peer;
  if (links_.doomed()) return links_.cause();
  if (group.size() == 1 || (message && part.peer == part.rank)) return absl::OkStatus();
  part.link = links_.find({&group, Route{}});
  if (part.link != nullptr) return absl::OkStatus();
  // Making the group's communicator would involve all of its ranks.
  if (message) {
    part.rank = part.route.kind == Route::Kind::kSend ? 0 : 1;
    part.size = 2;
    part.peer = 1 - part.rank;
    part.link = links_.find({&group, part.route});
    if (part.link != nullptr) return absl::OkStatus();
  }
  part.link = links_.add({&group, part.route});
  part.connects = true;
  if (part.rank != 0) return absl::OkStatus();
  return links_.nccl().check(links_.nccl().ncclGetUniqueId(&part.id), "making a communicator's id");
}

void Launcher::wake_engine() const {
  if (const std::shared_ptr<Engine> engine = engine_.lock()) engine->wake();
}

}  // namespace funcol::detail::nccl
