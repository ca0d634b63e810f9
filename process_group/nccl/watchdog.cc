// Following jobs to their end, and publishing them.
#include "nccl/watchdog.h"

#include <algorithm>
#include <utility>

#include "base/deadline.h"
#include "runtime/callback_scope.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

constexpr ptrdiff_t kMostDroppedInFlight = 64;
// Every pass looks at all jobs up to the first number, and at no fewer than the second of more.
constexpr size_t kShortBacklog = 128;
constexpr size_t kLeastWindow = 16;

bool nobody_waits(const Job& job) {
  return std::all_of(job.results.begin(), job.results.end(),
                     [](const Completion* result) { return result->consumers() == 0; });
}

bool is_running(const std::shared_ptr<Job>& job) {
  return job->launching.load() && job->on_device.load() == Job::OnDevice::kPending;
}

}  // namespace

void Watchdog::add(std::shared_ptr<Job> job) {
  const std::lock_guard lock(arrivals_mutex_);
  arrivals_.push_back(std::move(job));
}

bool Watchdog::has_unpublished(const Communicator& group) {
  const std::lock_guard lock(mutex_);
  admit_arrivals();
  return std::ranges::any_of(
      jobs_, [&](const auto& job) { return job->group == &group && !job->published; });
}

bool Watchdog::has_unpublished(const Job& job) {
  const std::lock_guard lock(mutex_);
  return !job.published;
}

bool Watchdog::retire() {
  if (!gpu_.usable()) return false;
  const CallbackScope callbacks;
  std::unique_lock lock(mutex_);
  const size_t window = jobs_to_examine(full_poll_);
  lock.unlock();
  query_device(window);
  lock.lock();
  examine(window);
  const std::vector<Ended> ended = take_ended(window);
  const std::vector<std::shared_ptr<Job>> released = take_released(window);
  const bool busy = !jobs_.empty();
  lock.unlock();

  for (const std::shared_ptr<Job>& job : released) {
    if (job->on_device.load() == Job::OnDevice::kUnknowable) {
      for (std::shared_ptr<Allocation>& memory : job->pinned) gpu_.cache().keep_for_ever(memory);
    }
    job->pinned.clear();
    gpu_.cache().note_collective_over();
  }
  for (const Ended& end : ended) end.job->drop_operands();
  // Before the outcomes, so that whoever sees one finds its borrowed inputs given back.
  gpu_.cache().sweep();
  publish(ended);
  return busy;
}

bool Watchdog::patrol() {
  const std::shared_ptr<Engine> engine = engine_.lock();
  if (!gpu_.usable() || engine == nullptr) return false;
  const CallbackScope callbacks;
  std::unique_lock lock(mutex_);
  const size_t window = jobs_to_examine(full_patrol_);
  std::optional<WaitReport::Wait> wait;
  const std::shared_ptr<Job> running = running_job(window);
  if (running != nullptr && !running->ended()) {
    vet(*running);
    wait = check_progress(*running);
  }
  const bool wait_is_known = running != nullptr || window >= jobs_.size();
  links_.poll_graphs();
  examine(window);
  const std::vector<Ended> ended = links_.doomed() ? take_ended(window) : std::vector<Ended>();
  const bool busy = !jobs_.empty();
  lock.unlock();

  // After a shrink a doomed queue lives beside the new one, whose report it must leave alone.
  if (wait_is_known && (std::exchange(wait_reported_, wait.has_value()) || wait)) {
    engine->waits().set_device_wait(wait);
  }
  engine->waits().note_alive();
  publish(ended);
  for (const Ended& end : ended) end.job->drop_operands();
  return busy;
}

void Watchdog::query_device(size_t window) {
  std::optional<Gpu::Scope> scope;
  // The batches double, so a poll that finds nothing is cheap, and many finished jobs need only a
  // few searches of the list.
  for (size_t most = 1;; most *= 2) {
    const Queries queries = next_queries(window, most);
    if (queries.empty()) return;
    for (const auto& [job, slow] : queries) {
      if (!job->launched.load()) return;
      // It has been launched just now, in a capture or in vain, and has no event to ask.
      if (!is_running(job)) continue;
      if (!scope) scope.emplace(gpu_);
      const absl::StatusOr<bool> passed = job->done->passed();
      if (!passed.ok()) {
        links_.doom(passed.status());
        job->on_device.store(Job::OnDevice::kUnknowable);
      } else if (*passed) {
        job->on_device.store(Job::OnDevice::kFinished);
      } else {
        // Jobs finish in order, so the later ones need no asking.
        if (slow) job->awaits_inputs.store(!job->inputs_ready->passed().value_or(true));
        return;
      }
    }
  }
}

Watchdog::Queries Watchdog::next_queries(size_t window, size_t most) {
  const std::lock_guard lock(mutex_);
  admit_arrivals();
  Queries queries;
  for (const std::shared_ptr<Job>& job : oldest_jobs(window)) {
    if (queries.size() == most) break;
    if (is_running(job)) queries.push_back({job, job->slow});
  }
  return queries;
}

void Watchdog::publish(const std::vector<Ended>& ended) const {
  if (ended.empty()) return;
  const std::shared_ptr<Engine> engine = engine_.lock();
  for (const Ended& end : ended) {
    for (Completion* result : end.results) result->finish(end.outcome);
  }
  if (engine != nullptr) engine->wake();
}

void Watchdog::admit_arrivals() {
  const std::lock_guard lock(arrivals_mutex_);
  std::move(arrivals_.begin(), arrivals_.end(), std::back_inserter(jobs_));
  arrivals_.clear();
}

size_t Watchdog::jobs_to_examine(DutyCycle& full_pass) {
  admit_arrivals();
  if (jobs_.size() <= kShortBacklog) return kShortBacklog;
  const absl::Duration now = monotonic_now();
  // The window doubles for as long as the jobs end faster than the passes take them.
  if (!full_pass.due(now)) return std::max(kLeastWindow, 2 * last_ended_);
  full_pass.note_pass(now, jobs_.size());
  return SIZE_MAX;
}

std::shared_ptr<Job> Watchdog::running_job(size_t window) {
  const auto jobs = oldest_jobs(window);
  const auto found = std::ranges::find_if(jobs, is_running);
  return found == jobs.end() ? nullptr : *found;
}

void Watchdog::examine(size_t window) {
  admit_arrivals();
  for (const std::shared_ptr<Job>& job : oldest_jobs(window)) {
    if (job->ended() || job->vetted) continue;
    if (job->on_device.load() == Job::OnDevice::kFinished) vet(*job);
    if (!job->error.ok()) explain_error(*job);
  }
  // Until a pass has begun with the links as they end up, since one job's failure can doom those
  // before it. Every rank hears of a failure before the abort lets its kernels end over garbage.
  bool doomed = false;
  do {
    doomed = links_.doomed();
    const bool newly_doomed = doomed && !std::exchange(doom_spread_, true);
    for (const auto& job : oldest_jobs(newly_doomed ? SIZE_MAX : window)) spread_failure(*job);
  } while (doomed != links_.doomed());
  if (doomed) links_.abort_if_doomed();
}

// NCCL also ends a kernel when it meets an error, so a finished one proves nothing until asked.
void Watchdog::vet(Job& job) {
  if (!job.error.ok()) return;
  const bool finished = job.on_device.load() == Job::OnDevice::kFinished;
  for (const Job::Part& part : job.parts) {
    if (part.link == nullptr) continue;
    const std::optional<absl::Status> state = links_.poll(*part.link);
    if (!state) return;
    if (state->ok()) continue;
    job.error = *state;
    job.error_seen = monotonic_now();
    return;
  }
  job.vetted = finished;
}

void Watchdog::spread_failure(Job& job) {
  if (job.published) return;
  GroupHealth& health = job.group->health();
  // It may be waiting unplanned behind a launch that is blocked.
  const bool needs_gpu = job.planned.load() ? !job.host_only : job.known_to_need_gpu;
  if (needs_gpu && health.failed()) job.end(Job::End::kFailed, health.status());
  if (needs_gpu && links_.doomed()) job.end(Job::End::kFailed, links_.cause());
  // An input that fails before the job is planned refuses it instead.
  if (job.planned.load() && job.group->engine().plight().failures() > 0) {
    for (const JobOutcomeRef& source : job.sources) {
      if (source->failed()) job.end(Job::End::kFailed, source->error());
    }
  }
  const Job::End ending = job.ending.load();
  if (ending == Job::End::kNone) return;
  const bool first_look = !std::exchange(job.failure_spread, true);
  if (ending == Job::End::kRefused) return;
  // The group may have failed already, in other words for the same cause.
  if (first_look) job.group->engine().plight().remember(job.cause);
  health.fail(job.cause);
  if (job.launching.load() && !job.vetted) links_.doom(job.cause);
}

std::vector<Watchdog::Ended> Watchdog::take_ended(size_t window) {
  std::vector<Ended> ended;
  for (const std::shared_ptr<Job>& job : oldest_jobs(window)) {
    // The checks come first, since one that fails ends the job before it counts as over.
    if (job->published || job->checks_pending.load() > 0) continue;
    const bool failed = job->ended();
    const bool over =
        failed ? job->failure_spread : job->vetted || (job->planned.load() && job->host_only);
    if (!over) continue;
    // The launcher holds this only while it plans, and then is next in line anyway.
    if (const std::unique_lock lock(job->mutex, std::try_to_lock); lock) {
      job->published = true;
      ended.push_back(
          {job, std::move(job->results), failed ? job->cause : absl::OkStatus(), job->conclude()});
    }
  }
  last_ended_ = ended.size();
  note_congestion(window);
  return ended;
}

void Watchdog::note_congestion(size_t window) {
  const auto jobs = oldest_jobs(window);
  const auto oldest = std::ranges::find_if(jobs, [](const auto& job) { return !job->published; });
  // If running jobs may lie beyond the window, only a full pass can tell that they are few.
  const bool maybe_many = congested() && window < jobs_.size() && jobs_[window]->launching.load();
  congested_.store(
      oldest != jobs.end() && nobody_waits(**oldest) &&
          (maybe_many || std::ranges::count_if(jobs, is_running) > kMostDroppedInFlight),
      std::memory_order_relaxed);
}

std::vector<std::shared_ptr<Job>> Watchdog::take_released(size_t window) {
  std::vector<std::shared_ptr<Job>> released;
  const auto gone =
      std::ranges::remove_if(oldest_jobs(window), [&](const std::shared_ptr<Job>& job) {
        if (!job->published || is_running(job)) return false;
        if (job->launching.load()) released.push_back(job);
        return true;
      });
  jobs_.erase(gone.begin(), gone.end());
  return released;
}

}  // namespace funcol::detail::nccl
