// Ending a task that stands still on the GPU, or for which NCCL has reported an error.
#include <absl/time/clock.h>

#include "base/deadline.h"
#include "base/status.h"
#include "diagnostics/failure_messages.h"
#include "nccl/culprits.h"
#include "nccl/watchdog.h"
#include "runtime/communicator.h"
#include "transport/probe_timing.h"

namespace funcol::detail::nccl {
namespace {

constexpr absl::Duration kSlow = absl::Milliseconds(10);
// A peer may exit as soon as its own part is done, so a death counts only if this rank stays stuck
// for this long.
constexpr absl::Duration kGraceAfterDeath = absl::Milliseconds(50);
// NCCL can notice a failure on another host before news of its cause has come.
constexpr absl::Duration kGraceForRemoteCause = absl::Milliseconds(500);

WaitReport::Wait wait_for_stopped(const GpuTask& task, absl::Span<const int> stopped) {
  WaitReport::Wait wait{.since = *task.running_since, .confirmed = kLongAgo, .on_device = true};
  wait.missing.append(stopped);
  wait.call.assign(describe(task));
  return wait;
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
  task.slow = running > kSlow;
  if (!task.slow) return std::nullopt;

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
  return wait_for_stopped(task, stopped);
}

void Watchdog::explain_error(GpuTask& task) {
  Communicator& group = *task.group;
  absl::Status cause = group.health().status();
  if (cause.ok() && comms_.aborting()) cause = comms_.cause();
  if (cause.ok()) cause = find_failed_rank(task);
  const bool spans_hosts = group.membership().route() != "shm";
  if (cause.ok() && spans_hosts && monotonic_now() < task.error_seen + kGraceForRemoteCause) return;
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
