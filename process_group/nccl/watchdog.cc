#include "nccl/watchdog.h"

#include <algorithm>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "runtime/callback_scope.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

constexpr absl::Duration kErrorPollInterval = absl::Milliseconds(10);
// A peer may exit as soon as its own part is done, so its death must also have stopped this rank.
constexpr absl::Duration kGraceAfterDeath = absl::Milliseconds(50);
constexpr size_t kMostDroppedInFlight = 64;

bool nobody_waits(const Job& job) {
  return std::all_of(job.results.begin(), job.results.end(),
                     [](const Completion* result) { return result->consumers() == 0; });
}

std::string describe(const Job& job) {
  const std::lock_guard lock(job.words_mutex);
  return text(job.parts.front().operation->describe(), " on group \"", job.group->name(), "\"");
}

// Whether the job's work on the GPU involves `rank` of its group.
bool involves(const Job& job, int rank) {
  return std::any_of(job.parts.begin(), job.parts.end(), [&](const Job::Part& part) {
    return part.route.kind == Route::Kind::kCollective || part.route.peer == rank;
  });
}

}  // namespace

void Watchdog::add(std::shared_ptr<Job> job) {
  const std::lock_guard lock(arrivals_mutex_);
  arrivals_.push_back(std::move(job));
}

void Watchdog::retire() { tend(false); }

bool Watchdog::patrol() { return tend(true); }

bool Watchdog::has_unpublished(const Communicator& group) {
  const std::scoped_lock lock(mutex_, arrivals_mutex_);
  const auto of_group = [&](const auto& job) { return job->group == &group && !job->published; };
  return std::any_of(jobs_.begin(), jobs_.end(), of_group) ||
         std::any_of(arrivals_.begin(), arrivals_.end(), of_group);
}

bool Watchdog::has_unpublished(const Job& job) {
  const std::lock_guard lock(mutex_);
  return !job.published;
}

bool Watchdog::tend(bool look_for_trouble) {
  if (!gpu_.usable()) return false;
  const std::shared_ptr<Engine> engine = engine_.lock();
  const CallbackScope callbacks;
  std::vector<Ended> ended;
  bool busy = false;
  {
    const Gpu::Scope scope(gpu_);
    const std::lock_guard lock(mutex_);
    ended = examine(look_for_trouble);
    busy = !jobs_.empty();
  }
  for (const Ended& end : ended) end.job->drop_operands();
  // Before the outcomes, so that whoever sees one finds its borrowed inputs given back.
  gpu_.cache().sweep();
  for (const Ended& end : ended) {
    for (Completion* result : end.results) result->finish(end.outcome);
  }
  if (!ended.empty() && engine != nullptr) engine->wake();
  return busy;
}

std::vector<Watchdog::Ended> Watchdog::examine(bool look_for_trouble) {
  {
    const std::lock_guard lock(arrivals_mutex_);
    std::move(arrivals_.begin(), arrivals_.end(), std::back_inserter(jobs_));
    arrivals_.clear();
  }
  const absl::Duration now = monotonic_now();
  bool stream_is_busy = false;
  size_t in_flight = 0;
  for (const std::shared_ptr<Job>& job : jobs_) {
    // Jobs finish in order, so only the oldest that has not needs asking.
    if (job->launched.load() && job->done != nullptr && !job->finished_on_device) {
      absl::StatusOr<bool> passed = job->captured;
      if (!job->captured && !stream_is_busy) passed = job->done->passed();
      if (!passed.ok()) links_.doom(passed.status());
      job->finished_on_device = passed.value_or(false);
      unvetted_ |= job->finished_on_device;
    }
    if (job->launching.load() && !job->finished_on_device) {
      if (!stream_is_busy && look_for_trouble) check_progress(*job, now);
      stream_is_busy = true;
      ++in_flight;
    }
  }
  // NCCL also ends a kernel when it meets an error, so a finished one proves nothing until asked.
  if (unvetted_ || (look_for_trouble && now >= next_error_poll_)) {
    next_error_poll_ = now + kErrorPollInterval;
    if (links_.look_for_errors()) unvetted_ = false;
  }
  // Twice, since one job's failure can doom those before it. Every rank hears of a failure before
  // the abort lets its kernels end over garbage.
  const bool was_doomed = links_.doomed();
  for (const std::shared_ptr<Job>& job : jobs_) spread_failure(*job);
  if (!was_doomed && links_.doomed()) {
    for (const std::shared_ptr<Job>& job : jobs_) spread_failure(*job);
  }
  links_.abort_if_doomed();

  std::vector<Ended> ended;
  const auto oldest =
      std::find_if(jobs_.begin(), jobs_.end(), [](const auto& job) { return !job->published; });
  congested_.store(
      in_flight > kMostDroppedInFlight && oldest != jobs_.end() && nobody_waits(**oldest),
      std::memory_order_relaxed);
  std::erase_if(jobs_, [&](const std::shared_ptr<Job>& job) {
    const Job::End ending = job->ending.load();
    const bool over = ending != Job::End::kNone || (job->finished_on_device && !unvetted_) ||
                      (job->planned.load() && job->host_only);
    if (!job->published && over && job->checks_pending.load() == 0 &&
        (!job->ended() || job->failure_spread)) {
      // The launcher holds this only while it plans, and then is next in line anyway.
      if (const std::unique_lock lock(job->mutex, std::try_to_lock); lock) {
        job->published = true;
        ended.push_back(
            {job, std::move(job->results), job->ended() ? job->cause : absl::OkStatus()});
      }
    }
    return job->published && release_memory(*job);
  });
  return ended;
}

// For the oldest job that the GPU has not finished, once all ranks are known to have called it.
void Watchdog::check_progress(Job& job, absl::Duration now) {
  if (job.published || !job.certified()) return;
  const absl::Duration running = now - job.running_since.value_or(now);
  if (!job.running_since) job.running_since = now;
  Communicator& group = *job.group;
  for (int rank = 0; rank < group.size() && running > kErrorPollInterval; ++rank) {
    if (!involves(job, rank)) continue;
    const Presence presence = group.membership().presence(rank);
    if (!is_lost(presence)) continue;
    // Until its stream reaches the call, nothing shows whether the death has stopped it.
    if (job.inputs_ready != nullptr && !job.inputs_ready->passed().value_or(true)) break;
    if (!job.death_seen) job.death_seen = now;
    if (now - *job.death_seen < kGraceAfterDeath) continue;
    job.end(Job::End::kFailed, absl::UnavailableError(text("rank ", group.world_ranks()[rank], " ",
                                                           describe_going(presence),
                                                           " before finishing ", describe(job))));
  }
  const absl::Duration timeout =
      job.parts.front().operation->call().timeout.value_or(group.timeout());
  if (running < timeout) return;
  job.end(Job::End::kFailed,
          absl::DeadlineExceededError(
              text("the GPU of rank ", group.world_rank(), " did not finish ", describe(job),
                   " within ", timeout,
                   ", although all ranks called it: some stream has not reached it, or the ranks "
                   "ordered their calls on the GPU differently")));
}

void Watchdog::spread_failure(Job& job) {
  if (job.published) return;
  GroupHealth& health = job.group->health();
  const bool needs_gpu = job.planned.load() && !job.host_only;
  if (needs_gpu && health.failed()) job.end(Job::End::kFailed, health.status());
  if (needs_gpu && links_.doomed()) job.end(Job::End::kFailed, links_.cause());
  const Job::End ending = job.ending.load();
  if (ending == Job::End::kNone) return;
  job.failure_spread = true;
  if (ending == Job::End::kRefused) return;
  health.fail(job.cause);
  if (job.launching.load() && !job.finished_on_device) links_.doom(job.cause);
}

// True once the GPU is done with a published job's memory, and the job can be forgotten.
bool Watchdog::release_memory(Job& job) {
  if (!job.launching.load()) return true;
  if (!job.launched.load()) return false;
  if (!job.finished_on_device) {
    if (job.done != nullptr && job.done->passed().ok()) return false;
    for (std::shared_ptr<Allocation>& memory : job.pinned) gpu_.cache().keep_for_ever(memory);
  }
  job.pinned.clear();
  job.inputs_ready = nullptr;
  gpu_.cache().collectives_in_flight.fetch_sub(1, std::memory_order_relaxed);
  return true;
}

}  // namespace funcol::detail::nccl
