#include "nccl/culprits.h"

#include <algorithm>
#include <set>

#include "base/deadline.h"
#include "base/status.h"
#include "runtime/communicator.h"
#include "runtime/diagnosis.h"
#include "transport/probe_timing.h"

namespace funcol::detail::nccl {
namespace {

// Whether the task's work on the GPU involves `rank` of its group.
bool involves(const GpuTask& task, int rank) {
  return rank != task.rank && std::ranges::any_of(task.parts, [&](const GpuTask::Part& part) {
           return !part.is_message() || part.route.peer == rank;
         });
}

// A failure that `rank` of the group has met and not got over, unless this rank knew of it.
absl::Status failure_of(const GpuTask& task, int rank) {
  const Communicator& group = *task.group;
  const absl::Status cause = group.backend().plight_of(group.world_ranks()[rank]).cause();
  return group.engine().rank_error().knew_of(cause, task.epoch) ? absl::OkStatus() : cause;
}

// The deaths of all ranks of the task's group for which `concerns` holds, or else OK.
absl::Status deaths_among(const GpuTask& task, absl::FunctionRef<bool(int rank)> concerns) {
  std::vector<int> dead;
  Presence how = Presence::kDied;
  absl::Status explanation;
  for (int rank = 0; rank < task.group->size(); ++rank) {
    if (!concerns(rank)) continue;
    const Presence presence = task.group->membership().presence(rank);
    if (!is_lost(presence)) continue;
    // An abort explains no death.
    if (const absl::Status earlier = failure_of(task, rank);
        !earlier.ok() && !absl::IsAborted(earlier)) {
      explanation.Update(earlier);
      continue;
    }
    dead.push_back(task.group->world_ranks()[rank]);
    if (presence == Presence::kCutOff) how = presence;
  }
  return dead.empty() ? explanation : departure(dead, how, task.group->key(), describe(task));
}

bool is_silent(Backend& backend, int rank, absl::Duration silence) {
  const absl::Duration now = monotonic_now();
  const ProbeState contact = backend.ask_after(rank, now - silence / 4);
  const bool on_this_host = contact.answered == absl::InfiniteDuration();
  return now - (on_this_host ? backend.waits_of(rank).alive : contact.silent_since) >= silence;
}

}  // namespace

std::string describe(const GpuTask& task) {
  const std::lock_guard lock(task.describe_mutex);
  return text(task.parts.front().operation->describe(), " on group \"", task.group->name(), "\"");
}

absl::Status find_death(const GpuTask& task) {
  return deaths_among(task, [&](int rank) { return involves(task, rank); });
}

absl::Status find_failed_rank(const GpuTask& task) {
  absl::Status failure = deaths_among(task, [&](int rank) { return rank != task.rank; });
  for (int rank = 0; rank < task.group->size() && failure.ok(); ++rank) {
    if (rank != task.rank) failure = failure_of(task, rank);
  }
  return failure;
}

std::vector<int> find_stopped_ranks(const GpuTask& task, absl::Duration silence) {
  const Communicator& group = *task.group;
  // In a large group each rank watches the next few, and word of a stopped one passes round.
  std::set<int> suspects;
  for (int step = 1, watched = 0; step < group.size() && watched < kSmallGroup; ++step) {
    const int rank = (task.rank + step) % group.size();
    if (!involves(task, rank) || group.membership().presence(rank) != Presence::kPresent) continue;
    ++watched;
    suspects.insert(group.world_ranks()[rank]);
    const WaitReport report = group.backend().waits_of(group.world_ranks()[rank]);
    for (const WaitReport::Wait& wait : absl::MakeSpan(report.waits).first(report.count)) {
      // A call on the host holds up no work on that rank's GPU.
      if (wait.on_device)
        suspects.insert(wait.missing.begin(), wait.missing.begin() + wait.missing_count);
    }
  }
  std::vector<int> stopped;
  for (const int rank : suspects) {
    if (rank != task.world_rank && is_silent(group.backend(), rank, silence))
      stopped.push_back(rank);
  }
  return stopped;
}

}  // namespace funcol::detail::nccl
