// Deciding what a task needs before it can be launched.
#include <algorithm>
#include <bit>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "nccl/dispatcher.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

// Collectives of one kind mostly use the same connections, since NCCL picks its algorithm by type,
// op and size. NCCL's size thresholds are arbitrary, though, so only an exact repeat of a call is
// sure not to connect.
uint64_t kind_of(const Transfer& transfer, int ranks) {
  Hash kind;
  // An exchange of sizes runs on the host, and connects nothing.
  kind.add(transfer.pattern).add(transfer.uneven).add(transfer.device.is_cpu());
  if (reduces(transfer.pattern)) {
    kind.add(transfer.dtype).add(transfer.op).add(transfer.reproducible).add(transfer.native);
  }
  if (has_root(transfer.pattern)) kind.add(transfer.root);
  if (transfer.pattern == Pattern::kPermute) kind.add(transfer.destination).add(transfer.source);
  const Side& side = transfer.input.views().empty() ? transfer.output : transfer.input;
  if (!side.views().empty()) kind.add(std::bit_width(static_cast<uint64_t>(side.piece(0).bytes)));
  // An empty piece is not sent, and so connects nothing.
  for (const Side* each : {&transfer.input, &transfer.output}) {
    for (int peer = 0; each->listed() && peer < ranks; ++peer) {
      kind.add(each->piece(peer).bytes > 0);
    }
  }
  return kind.value();
}

// Records the collective in its communicator. On first use, the task must check first and may
// connect.
void plan_collective(GpuTask& task, const GpuTask::Part& part) {
  // Forgetting only sends some calls the slow way again.
  constexpr size_t kMostRemembered = 1 << 16;
  std::unordered_set<uint64_t>& warm = part.comm->warm;
  if (warm.size() > kMostRemembered) warm.clear();
  const uint64_t kind = kind_of(*part.transfer, part.size);
  if (!warm.insert(Hash(kind).add(part.fingerprint).value()).second) return;
  task.may_connect = true;
  task.checks_first |= warm.insert(kind).second;
  // NCCL opens sockets and files as it connects.
  reserve_standard_streams();
}

absl::Status check_own_messages(const GpuTask& task) {
  int unmatched = 0;
  for (const GpuTask::Part& part : task.parts) {
    if (!part.is_message() || part.route.peer != task.group->rank()) continue;
    unmatched += part.route.kind == Route::Kind::kSend ? 1 : -1;
  }
  if (unmatched == 0) return absl::OkStatus();
  return refuse(
      task.call(),
      invalid("on a GPU, a rank's message to itself needs both its ends in one exchange"));
}

}  // namespace

// Returns false if an operand is not ready.
bool Dispatcher::plan(GpuTask& task) {
  const std::lock_guard lock(task.mutex);
  if (task.ended()) return true;
  for (const GpuTask::Part& part : task.parts) {
    if (!part.operation->operands_ready()) return false;
  }
  // A capture cannot depend on work that is still running outside the capture.
  for (const std::weak_ptr<const GpuTask>& weak : task.upstream) {
    const std::shared_ptr<const GpuTask> operand = task.captured ? weak.lock() : nullptr;
    if (operand != nullptr && !operand->captured && operand->enqueued() &&
        !operand->done->passed().value_or(true)) {
      return false;
    }
  }
  absl::Status verdict;
  for (GpuTask::Part& part : task.parts) {
    if (verdict.ok()) verdict = plan_part(task, part);
  }
  task.host_only = std::ranges::all_of(task.parts, [](const GpuTask::Part& part) {
    return part.operation->device() == Device::cpu();
  });
  if (verdict.ok() && !task.host_only) verdict = check_own_messages(task);
  if (!verdict.ok()) {
    task.end(GpuTask::End::kRefused, verdict);
  } else if (!task.host_only) {
    for (GpuTask::Part& part : task.parts) {
      verdict.Update(find_comm(task, part));
      if (!part.is_message() && part.comm != nullptr) plan_collective(task, part);
      const bool own = part.is_message() && part.comm == nullptr;
      task.checks_first |= own || part.starts_on_host || part.transfer->check_first;
    }
    task.checks_first |= task.captured || task.split.has_value();
    const GpuTask::Part& first = task.parts.front();
    if (verdict.ok() && task.parts.size() == 1 && first.is_message_to_peer())
      plan_lone_message(task);
    task.reads_headers = std::ranges::any_of(task.parts, [&](const GpuTask::Part& part) {
      return task.checks_first || part.is_first_contact() || part.comm != first.comm;
    });
    if (!verdict.ok()) task.end(GpuTask::End::kFailed, verdict);
  }
  task.planned.store(true);
  return true;
}

absl::Status Dispatcher::plan_part(GpuTask& task, GpuTask::Part& part) {
  const Call& call = part.operation->call();
  if (spare_transfers_.empty()) spare_transfers_.push_back(std::make_unique<Transfer>());
  part.transfer = std::move(spare_transfers_.back());
  spare_transfers_.pop_back();
  pass_options(call, *part.transfer);
  {
    // The flight recorder may be describing the call.
    const std::lock_guard lock(task.describe_mutex);
    FUNCOL_RETURN_IF_ERROR(part.operation->begin(*part.transfer));
  }
  const Device device = part.operation->device().value_or(Device::cpu());
  if (device != task.parts.front().operation->device()) {
    return refuse(call, invalid("the tensors of one exchange are on different devices"));
  }
  if (!device.is_cpu() && device != gpu_.device()) {
    return refuse(call, invalid("this rank works on ", gpu_.device(), ", not on ", device));
  }
  if (!device.is_cpu()) FUNCOL_RETURN_IF_ERROR(check_fit_for_gpu(call, part.route));
  part.fingerprint = part.transfer->fingerprint;
  part.starts_on_host = part.transfer->device.is_cpu();
  return absl::OkStatus();
}

// Ranks plan their calls in one order, so they agree on which communicators exist.
absl::Status Dispatcher::find_comm(const GpuTask& task, GpuTask::Part& part) {
  const Communicator& group = *task.group;
  part.rank = group.rank();
  part.size = group.size();
  part.peer = part.route.peer;
  if (part.is_message()) part.headers = std::make_unique<GpuTask::Headers>();
  if (comms_.aborting()) return comms_.cause();
  if (group.size() == 1 || (part.is_message() && part.peer == part.rank)) return absl::OkStatus();
  CommCache::Key key{&group, std::nullopt};
  part.comm = comms_.find(key);
  // Making the group's communicator would involve all of its ranks.
  if (part.comm == nullptr && part.is_message()) {
    key.second = part.peer;
    part.rank = part.rank < part.peer ? 0 : 1;
    part.size = 2;
    part.peer = 1 - part.rank;
    part.comm = comms_.find(key);
  }
  if (part.comm == nullptr) {
    part.comm = comms_.add(key);
    if (part.rank == 0) {
      FUNCOL_RETURN_IF_ERROR(comms_.nccl().check(comms_.nccl().ncclGetUniqueId(&part.comm->id),
                                                 "making a communicator's id"));
    }
  }
  part.connects = !part.comm->connected;
  if (part.connects && !part.is_message()) part.headers = std::make_unique<GpuTask::Headers>();
  if (part.headers != nullptr) part.headers->own.id = part.comm->id;
  return absl::OkStatus();
}

// Tells the peer whether its end of this message is sure to finish if launched at once. Earlier
// work on this rank's stream may depend, through a third rank, on the peer's other messages.
void Dispatcher::plan_lone_message(GpuTask& task) {
  GpuTask::Part& part = task.parts.front();
  const std::shared_ptr<const GpuTask> earlier = last_launched_.lock();
  // The peer has launched the group's own collectives already.
  const bool independent = has_left_device(earlier) ||
                           (earlier->group == task.group && !earlier->parts.front().is_message());
  // A peer whose messages have several communicators must know in which order to launch them.
  const bool of_a_pair = part.size < task.group->size();
  if (!independent && of_a_pair) task.check_after = earlier;
  if (independent || of_a_pair) part.headers->own.alone_after = part.comm->messages[part.peer];
}

}  // namespace funcol::detail::nccl
