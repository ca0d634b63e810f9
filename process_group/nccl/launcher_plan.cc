// Deciding what a job needs before it can be launched.
#include <algorithm>
#include <bit>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "nccl/launcher.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

// Collectives of one kind mostly use the same connections: NCCL picks its algorithm by type, op and
// size. Its thresholds lie anywhere, though, so only a repeat of the very call is sure not to
// connect.
uint64_t kind_of(const Transfer& transfer) {
  Hash kind;
  kind.add(transfer.pattern).add(transfer.uneven);
  if (reduces(transfer.pattern)) {
    kind.add(transfer.dtype).add(transfer.op).add(transfer.reproducible).add(transfer.native);
  }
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

// Notes the collective as one that its link will have seen, and sets what its first use needs.
void plan_collective(Job& job, const Job::Part& part) {
  // Forgetting only sends some calls the slow way again.
  constexpr size_t kMostRemembered = 1 << 16;
  std::unordered_set<uint64_t>& warm = part.link->warm;
  if (warm.size() > kMostRemembered) warm.clear();
  const uint64_t kind = kind_of(part.transfer);
  job.checks_first |= warm.insert(kind).second;
  job.may_connect |= warm.insert(Hash(kind).add(part.fingerprint).value()).second;
  // NCCL opens sockets and files as it connects.
  if (job.may_connect) reserve_standard_streams();
}

absl::Status check_own_messages(const Job& job) {
  int unmatched = 0;
  for (const Job::Part& part : job.parts) {
    if (!part.is_message() || part.route.peer != job.rank) continue;
    unmatched += part.route.kind == Route::Kind::kSend ? 1 : -1;
  }
  if (unmatched == 0) return absl::OkStatus();
  return refuse(
      job.call(),
      invalid("on a GPU, a rank's message to itself needs both its ends in one exchange"));
}

}  // namespace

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
      verdict.Update(find_link(job, part));
      if (!part.is_message() && part.link != nullptr) plan_collective(job, part);
      const bool own = part.is_message() && part.link == nullptr;
      job.checks_first |= own || part.starts_on_host || part.transfer.check_first;
    }
    job.checks_first |= job.captured || job.split.has_value();
    const Job::Part& first = job.parts.front();
    if (job.parts.size() == 1 && first.is_message() && first.link != nullptr)
      plan_lone_message(job);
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
  part.rank = group.rank();
  part.size = group.size();
  part.peer = part.route.peer;
  if (links_.doomed()) return links_.cause();
  if (group.size() == 1 || (part.is_message() && part.peer == part.rank)) return absl::OkStatus();
  Links::Key key{&group, std::nullopt};
  part.link = links_.find(key);
  // Making the group's communicator would involve all of its ranks.
  if (part.link == nullptr && part.is_message()) {
    key.second = part.peer;
    part.rank = part.rank < part.peer ? 0 : 1;
    part.size = 2;
    part.peer = 1 - part.rank;
    part.link = links_.find(key);
  }
  if (part.link == nullptr) {
    part.link = links_.add(key);
    if (part.rank == 0) {
      FUNCOL_RETURN_IF_ERROR(links_.nccl().check(links_.nccl().ncclGetUniqueId(&part.link->id),
                                                 "making a communicator's id"));
    }
  }
  part.connects = !part.link->connected;
  part.told.id = part.link->id;
  return absl::OkStatus();
}

// Tells the peer whether its end of this message is sure to finish if it is launched at once. Work
// before it on this stream may depend, through a third rank, on the peer's other messages.
void Launcher::plan_lone_message(Job& job) {
  Job::Part& part = job.parts.front();
  const std::shared_ptr<const Job> earlier = last_launched_.lock();
  // The peer has launched the group's own collectives already.
  const bool independent = has_left_device(earlier) ||
                           (earlier->group == job.group && !earlier->parts.front().is_message());
  // A peer whose messages have several communicators must know in which order to launch them.
  const bool of_a_pair = part.size < job.group->size();
  if (!independent && of_a_pair) job.check_after = earlier;
  if (independent || of_a_pair) part.told.alone_after = part.link->messages[part.peer];
}

}  // namespace funcol::detail::nccl
