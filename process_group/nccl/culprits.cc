#include "nccl/culprits.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/deadline.h"
#include "base/status.h"
#include "diagnostics/hang_analyzer.h"
#include "runtime/communicator.h"
#include "transport/probe_timing.h"

namespace funcol::detail::nccl {
namespace {

// Whether the task's work on the GPU involves `rank` of its group.
bool involves(const GpuTask& task, int rank) {
  return rank != task.rank && std::ranges::any_of(task.parts, [&](const GpuTask::Part& part) {
           return !part.is_message() || part.route.peer == rank;
         });
}

bool was_known(const GpuTask& task, const absl::Status& error) {
  return task.group->engine().rank_error().knew_of(error, task.epoch);
}

// An error that names the dead among the group's ranks for which `concerns` holds, or OK.
absl::Status deaths_among(const GpuTask& task, absl::FunctionRef<bool(int rank)> concerns) {
  const Communicator& group = *task.group;
  std::vector<RankState> dead;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (concerns(rank) && is_lost(group.membership().presence(rank)))
      dead.push_back(group.state_of(rank));
  }
  if (dead.empty()) return absl::OkStatus();
  return blame_departures(dead, std::bind_front(was_known, std::cref(task)), group.key(),
                          describe(task));
}

bool is_silent(ControlPlane& control, int rank, absl::Duration silence) {
  const absl::Duration now = monotonic_now();
  control.probe(rank, now - silence / 4);
  const RankState state = control.state_of(rank);
  const bool on_this_host = state.probe.answered == absl::InfiniteDuration();
  return now - (on_this_host ? state.report.alive : state.probe.silent_since) >= silence;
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
    if (rank == task.rank) continue;
    const absl::Status error = task.group->state_of(rank).error;
    if (!was_known(task, error)) failure = error;
  }
  return failure;
}

std::vector<int> find_stopped_ranks(const GpuTask& task, absl::Duration silence) {
  const Communicator& group = *task.group;
  // In a large group each rank watches the next few, and news of a stopped rank passes round.
  std::set<int> suspects;
  for (int step = 1, watched = 0; step < group.size() && watched < kSmallGroup; ++step) {
    const int rank = (task.rank + step) % group.size();
    if (!involves(task, rank) || group.membership().presence(rank) != Presence::kPresent) continue;
    ++watched;
    suspects.insert(group.world_ranks()[rank]);
    const RankState state = group.state_of(rank);
    for (const WaitReport::Wait& wait : state.report.waits) {
      // A call on the host holds up no work on that rank's GPU.
      if (wait.on_device) suspects.insert(wait.missing.begin(), wait.missing.end());
    }
  }
  std::vector<int> stopped;
  for (const int rank : suspects) {
    if (rank != task.world_rank && is_silent(group.engine().control(), rank, silence))
      stopped.push_back(rank);
  }
  return stopped;
}

}  // namespace funcol::detail::nccl
