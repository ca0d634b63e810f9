// Ending a job that stands still on the GPU, or for which NCCL has reported an error.
#include <absl/time/clock.h>

#include <algorithm>

#include "base/deadline.h"
#include "base/lists.h"
#include "base/status.h"
#include "nccl/culprits.h"
#include "nccl/watchdog.h"
#include "runtime/communicator.h"
#include "transport/question_pace.h"

namespace funcol::detail::nccl {
namespace {

constexpr absl::Duration kSlow = absl::Milliseconds(10);
// A peer may exit as soon as its own part is done, so its death must also have stopped this rank.
constexpr absl::Duration kGraceAfterDeath = absl::Milliseconds(50);
// NCCL can notice a failure on another host before word of its cause has come.
constexpr absl::Duration kGraceForRemoteCause = absl::Milliseconds(500);

WaitReport::Wait wait_for_stopped(const Job& job, absl::Span<const int> stopped) {
  WaitReport::Wait wait{
      .since = *job.running_since, .confirmed = kLongAgo, .call = {}, .on_device = true};
  wait.missing_count = static_cast<int>(std::min(stopped.size(), wait.missing.size()));
  std::copy_n(stopped.begin(), wait.missing_count, wait.missing.begin());
  wait.call.assign(describe(job));
  return wait;
}

// OK if the rank should first give the others time to find that the fault is theirs.
absl::Status explain_timeout(const Job& job, absl::Span<const int> stopped, absl::Duration timeout,
                             absl::Duration running) {
  const auto late = [&](std::vector<int> ranks, const std::string& message) {
    return with_cause(absl::DeadlineExceededError(message),
                      {FailureCause::Kind::kLate, std::move(ranks), {}, job.group->key()});
  };
  if (!stopped.empty()) {
    return late({stopped.begin(), stopped.end()},
                text(name_ranks(stopped), " stopped responding, so rank ", job.world_rank,
                     " could not finish ", describe(job), " within ", timeout));
  }
  if (job.awaits_inputs.load()) {
    return late({job.world_rank},
                text("the stream of rank ", job.world_rank, " did not reach ", describe(job),
                     " within ", timeout, ": earlier work on it has not finished"));
  }
  if (running < timeout + kMuteLimit) return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(find_death(job));
  return late(
      {},
      text("the GPU of rank ", job.world_rank, " did not finish ", describe(job), " within ",
           timeout,
           ", although all ranks called it: some stream has not reached it, or the ranks ordered "
           "their calls on the GPU differently"));
}

}  // namespace

// Until all ranks are known to have called a job, its deadline is kept on the host.
std::optional<WaitReport::Wait> Watchdog::check_progress(Job& job) {
  if (!job.certified()) return std::nullopt;
  const absl::Duration now = monotonic_now();
  if (!job.running_since) job.running_since = now;
  const absl::Duration running = now - *job.running_since;
  job.slow = running > kSlow;
  if (!job.slow) return std::nullopt;

  // Until its stream reaches the call, nothing shows whether a death has stopped it.
  if (const absl::Status death = find_death(job); death.ok() || job.awaits_inputs.load()) {
    job.death_seen.reset();
  } else if (!job.death_seen) {
    job.death_seen = now;
  } else if (now - *job.death_seen >= kGraceAfterDeath) {
    job.end(Job::End::kFailed, death);
  }

  const absl::Duration timeout = job.call().timeout.value_or(job.group->timeout());
  const std::vector<int> stopped = find_stopped_ranks(job, telling_silence(timeout));
  if (running >= timeout) {
    const absl::Status cause = explain_timeout(job, stopped, timeout, running);
    if (!cause.ok()) job.end(Job::End::kFailed, cause);
  }
  if (stopped.empty()) return std::nullopt;
  return wait_for_stopped(job, stopped);
}

void Watchdog::explain_error(Job& job) {
  Communicator& group = *job.group;
  absl::Status cause = group.health().status();
  if (cause.ok() && links_.doomed()) cause = links_.cause();
  if (cause.ok()) cause = find_failed_rank(job);
  const bool spans_hosts = group.membership().route() != "shm";
  if (cause.ok() && spans_hosts && monotonic_now() < job.error_seen + kGraceForRemoteCause) return;
  job.end(Job::End::kFailed, cause.ok() ? job.error : cause);
}

void Watchdog::fail_launch(Job& job, const absl::Status& error) {
  const absl::Duration seen = monotonic_now();
  while (true) {
    std::unique_lock lock(mutex_);
    job.error = error;
    job.error_seen = seen;
    examine(SIZE_MAX);
    if (job.failure_spread) return;
    lock.unlock();
    absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace funcol::detail::nccl
