// Ending a task that stands still on the GPU, or for which NCCL has reported an error, and finding
// the rank to blame. The task must be unpublished, which keeps its group alive.
#include <absl/time/clock.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/deadline.h"
#include "base/status.h"
#include "diagnostics/failure_messages.h"
#include "diagnostics/hang_analyzer.h"
#include "nccl/watchdog.h"
#include "runtime/communicator.h"
#include "transport/probe_timing.h"

namespace funcol::detail::nccl {
namespace {

constexpr absl::Duration kSlow = absl::Milliseconds(10);
// A peer may exit as soon as its own part is done, so a death counts only if this rank stays stuck
// for this long.
constexpr absl::Duration kGraceAfterDeath = absl::Milliseconds(50);
// NCCL can notice a failure on another host before news of its cause has come, and calls that
// differ before their check has ended.
constexpr absl::Duration kGraceForRemoteCause = absl::Milliseconds(500);

// Such as `all_reduce(float32[4], sum) at train.cc:12 on group "tp"`.
std::string describe(const GpuTask& task) {
  const std::lock_guard lock(task.describe_mutex);
  return text(task.parts.front().operation->describe(), " on group \"", task.group->name(), "\"");
}

// Whether the task's work on the GPU involves `rank` of its group.
bool involves(const GpuTask& task, int rank) {
  if (rank == task.group->rank()) return false;
  return std::ranges::any_of(task.parts, [&](const GpuTask::Part& part) {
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

// An error that names the task's dead ranks, or OK. If a rank exited after an earlier failure, that
// failure is blamed instead.
absl::Status find_death(const GpuTask& task) {
  return deaths_among(task, [&](int rank) { return involves(task, rank); });
}

// As `find_death`, but covers every rank of the task's group, and ranks that are alive but have
// failed. Such a rank can make NCCL report an error here without naming the culprit.
absl::Status find_failed_rank(const GpuTask& task) {
  absl::Status failure = deaths_among(task, [&](int rank) { return rank != task.group->rank(); });
  for (int rank = 0; rank < task.group->size() && failure.ok(); ++rank) {
    if (rank == task.group->rank()) continue;
    const absl::Status error = task.group->state_of(rank).error;
    if (!was_known(task, error)) failure = error;
  }
  return failure;
}

// The world ranks that have shown no sign of life for `silence`, among the task's ranks and the
// ranks that they wait for. Also probes ranks on other hosts, whose answers a later call sees.
std::vector<int> find_stopped_ranks(const GpuTask& task, absl::Duration silence) {
  const Communicator& group = *task.group;
  // In a large group each rank watches the next few, and news of a stopped rank passes round.
  std::set<int> suspects;
  for (int step = 1, watched = 0; step < group.size() && watched < kSmallGroup; ++step) {
    const int rank = (group.rank() + step) % group.size();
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

// Returns OK while this rank should give the others time to find that the fault is theirs.
absl::Status explain_timeout(const GpuTask& task, absl::Span<const int> stopped,
                             absl::Duration timeout, absl::Duration running) {
  const GpuTimeout error{task.world_rank, task.group->key(), describe(task), timeout};
  if (!stopped.empty()) return error.ranks_stopped(stopped);
  if (task.awaits_inputs.load()) return error.stream_late();
  if (running < timeout + kProbeTimeout) return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(find_death(task));
  return error.unexplained();
}

}  // namespace

// Until all ranks are known to have called a task, its deadline is kept on the host.
std::optional<WaitReport::Wait> Watchdog::check_progress(GpuTask& task) {
  if (!task.verified()) return std::nullopt;
  const absl::Duration now = monotonic_now();
  if (!task.running_since) task.running_since = now;
  const absl::Duration running = now - *task.running_since;
  if (running <= kSlow) return std::nullopt;
  task.slow.store(true);

  // Until the caller's stream reaches the call, nothing shows whether a death is blocking the task.
  if (const absl::Status death = find_death(task); death.ok() || task.awaits_inputs.load()) {
    task.death_seen.reset();
  } else if (!task.death_seen) {
    task.death_seen = now;
  } else if (now - *task.death_seen >= kGraceAfterDeath) {
    task.end(GpuTask::End::kFailed, death);
  }

  const absl::Duration timeout = task.call().timeout.value_or(task.group->timeout());
  const std::vector<int> stopped = find_stopped_ranks(task, suspicious_silence(timeout));
  if (running >= timeout) {
    const absl::Status cause = explain_timeout(task, stopped, timeout, running);
    if (!cause.ok()) task.end(GpuTask::End::kFailed, cause);
  }
  if (stopped.empty()) return std::nullopt;
  WaitReport::Wait wait{.since = *task.running_since, .confirmed = kLongAgo, .on_device = true};
  wait.missing.append(stopped);
  wait.call.assign(describe(task));
  return wait;
}

void Watchdog::explain_error(GpuTask& task) {
  Communicator& group = *task.group;
  absl::Status cause = group.health().status();
  if (cause.ok() && comms_.aborting()) cause = comms_.cause();
  if (cause.ok()) cause = find_failed_rank(task);
  const auto newest = std::find_if(tasks_.rbegin(), tasks_.rend(),
                                   [&](const auto& each) { return each->group == &group; });
  const bool cause_may_come =
      group.membership().route() != "shm" || (newest != tasks_.rend() && (*newest)->awaits_ranks());
  if (cause.ok() && cause_may_come && monotonic_now() < task.error_seen + kGraceForRemoteCause)
    return;
  task.end(GpuTask::End::kFailed, cause.ok() ? task.error : cause);
}

void Watchdog::fail_launch(GpuTask& task, const absl::Status& error) {
  const absl::Duration seen = monotonic_now();
  while (true) {
    std::unique_lock lock(mutex_);
    task.error = error;
    task.error_seen = seen;
    examine(SIZE_MAX);
    if (task.failure_spread) return;
    lock.unlock();
    absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace funcol::detail::nccl
