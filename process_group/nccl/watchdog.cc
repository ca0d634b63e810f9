// Following tasks to their end, and publishing them.
#include "nccl/watchdog.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/deadline.h"
#include "base/prefetch.h"
#include "runtime/callback_scope.h"
#include "runtime/communicator.h"

namespace funcol::detail::nccl {
namespace {

constexpr uint64_t kMostDroppedInFlight = 64;
// Every pass covers a backlog of up to kShortBacklog tasks in full, and at least kLeastWindow tasks
// of a longer backlog.
constexpr size_t kShortBacklog = 128;
constexpr size_t kLeastWindow = 16;

bool nobody_waits(const GpuTask& task) {
  return std::ranges::all_of(task.results,
                             [](const Completion* result) { return result->consumers() == 0; });
}

// Whether the task has begun to launch, and the GPU has not finished it.
bool is_running(const std::shared_ptr<GpuTask>& task) {
  return task->launching.load() && task->on_device.load() == GpuTask::OnDevice::kPending;
}

}  // namespace

void Watchdog::add(std::shared_ptr<GpuTask> task) {
  const std::lock_guard lock(arrivals_mutex_);
  arrivals_.push_back(std::move(task));
  ++added_;
}

uint64_t Watchdog::added() {
  const std::lock_guard lock(arrivals_mutex_);
  return added_;
}

void Watchdog::add_running(std::shared_ptr<GpuTask> task) {
  const std::lock_guard lock(arrivals_mutex_);
  running_.push_back(std::move(task));
}

bool Watchdog::has_unpublished(const Communicator& group) {
  const std::lock_guard lock(mutex_);
  admit_arrivals();
  return std::ranges::any_of(
      tasks_, [&](const auto& task) { return task->group == &group && !task->published; });
}

bool Watchdog::retire() {
  if (!gpu_.usable()) return false;
  const CallbackScope callbacks;
  query_device();
  std::unique_lock lock(mutex_);
  const size_t window = tasks_to_examine(full_poll_);
  examine(window);
  const std::vector<Ended> ended = take_ended(window);
  const std::vector<std::shared_ptr<GpuTask>> released = take_released(window);
  const bool busy = !tasks_.empty();
  lock.unlock();

  for (const Ended& end : ended) end.task->drop_operands();
  // Sweep before publishing, so that whoever sees an outcome finds the borrowed inputs returned.
  gpu_.cache().sweep();
  publish(ended);
  return busy;
}

bool Watchdog::monitor() {
  const std::shared_ptr<Engine> engine = engine_.lock();
  if (!gpu_.usable() || engine == nullptr) return false;
  const CallbackScope callbacks;
  std::unique_lock lock(mutex_);
  const size_t window = tasks_to_examine(full_monitor_);
  std::optional<WaitReport::Wait> wait;
  const auto tasks = oldest_tasks(window);
  const auto found = std::ranges::find_if(tasks, is_running);
  const std::shared_ptr<GpuTask> running = found == tasks.end() ? nullptr : *found;
  if (running != nullptr && !running->ended()) {
    absl::InlinedVector<const Comm*, 4> healthy;
    poll_errors(*running, healthy);
    wait = check_progress(*running);
  }
  const bool wait_is_known = running != nullptr || window >= tasks_.size();
  comms_.poll_graphs();
  examine(window);
  const std::vector<Ended> ended = comms_.aborting() ? take_ended(window) : std::vector<Ended>();
  const bool busy = !tasks_.empty();
  lock.unlock();

  // After a shrink, an aborted queue lives beside the new queue, and must not overwrite the new
  // queue's report.
  if (wait_is_known && (std::exchange(wait_reported_, wait.has_value()) || wait)) {
    engine->stalls().set_device_wait(wait);
  }
  engine->stalls().note_alive();
  publish(ended);
  for (const Ended& end : ended) end.task->drop_operands();
  return busy;
}

// Tasks finish in order, so the newest answers for all if it has finished, and the oldest if it has
// not. Otherwise halving finds the first that has not.
void Watchdog::query_device() {
  std::unique_lock lock(arrivals_mutex_);
  uint64_t finished = left_device_;
  const uint64_t launched = finished + running_.size();
  lock.unlock();
  std::optional<Gpu::Scope> scope;
  for (uint64_t unfinished = launched, queries = 0; finished < unfinished; ++queries) {
    const uint64_t place = queries == 0   ? unfinished - 1
                           : queries == 1 ? finished
                                          : std::midpoint(finished, unfinished);
    const std::shared_ptr<GpuTask> task = running_at(place);
    if (!scope) scope.emplace(gpu_);
    const absl::StatusOr<bool> passed = task == nullptr ? true : task->done->passed();
    if (!passed.ok()) {
      comms_.request_abort(passed.status());
      leave_device(finished, GpuTask::OnDevice::kFinished);
      return leave_device(launched, GpuTask::OnDevice::kUnknowable);
    }
    if (*passed) {
      finished = place + 1;
      continue;
    }
    unfinished = place;
    if (task->slow.load() && task->inputs_ready) {
      task->awaits_inputs.store(!task->inputs_ready->passed().value_or(true));
    }
  }
  unfinished_.store(launched - finished, std::memory_order_relaxed);
  leave_device(finished, GpuTask::OnDevice::kFinished);
}

std::shared_ptr<GpuTask> Watchdog::running_at(uint64_t place) {
  const std::lock_guard lock(arrivals_mutex_);
  return place < left_device_ ? nullptr : running_[place - left_device_];
}

void Watchdog::leave_device(uint64_t end, GpuTask::OnDevice how) {
  std::unique_lock lock(arrivals_mutex_);
  if (end <= left_device_) return;
  const auto last =
      running_.begin() + static_cast<ptrdiff_t>(end - std::exchange(left_device_, end));
  const std::vector<std::shared_ptr<GpuTask>> gone(std::make_move_iterator(running_.begin()),
                                                   std::make_move_iterator(last));
  running_.erase(running_.begin(), last);
  if (how == GpuTask::OnDevice::kUnknowable) order_->lost.store(true, std::memory_order_release);
  if (!order_->lost.load(std::memory_order_relaxed)) {
    order_->finished.store(end, std::memory_order_release);
  }
  lock.unlock();
  for (size_t index = 0; index < gone.size(); ++index) {
    // Another thread made the tasks, so each pass would otherwise wait for each of their lines.
    constexpr size_t kAhead = 4;
    if (index + kAhead < gone.size())
      prefetch_to_write(gone[index + kAhead].get(), sizeof(GpuTask));
    gone[index]->leave_device(gpu_, how);
  }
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
  std::move(arrivals_.begin(), arrivals_.end(), std::back_inserter(tasks_));
  arrivals_.clear();
}

size_t Watchdog::tasks_to_examine(DutyCycle& full_pass) {
  admit_arrivals();
  if (tasks_.size() <= kShortBacklog) return kShortBacklog;
  const absl::Duration now = monotonic_now();
  // The window doubles for as long as the tasks end faster than the passes take them.
  if (!full_pass.due(now)) {
    const auto first_open = std::ranges::find_if(tasks_, [](const auto& task) {
      return task->awaits_ranks() || task->on_device.load() == GpuTask::OnDevice::kPending;
    });
    return std::max(first_open - tasks_.begin() + kLeastWindow, 2 * last_ended_);
  }
  full_pass.note_pass(now, tasks_.size());
  return SIZE_MAX;
}

void Watchdog::examine(size_t window) {
  admit_arrivals();
  // Finding all the finished tasks first lets one poll of a communicator serve them all.
  absl::InlinedVector<GpuTask*, 8> finished;
  for (const std::shared_ptr<GpuTask>& task : oldest_tasks(window)) {
    if (task->ended() || task->error_free) continue;
    if (!task->error.ok()) {
      explain_error(*task);
    } else if (task->on_device.load() == GpuTask::OnDevice::kFinished) {
      finished.push_back(task.get());
    }
  }
  absl::InlinedVector<const Comm*, 4> healthy;
  for (GpuTask* task : finished) {
    poll_errors(*task, healthy);
    if (!task->error.ok()) explain_error(*task);
  }
  // Repeat if a pass requests the abort, since one task's failure then fails the earlier tasks too.
  // Every rank hears of a failure before the abort lets its kernels finish with garbage.
  bool aborting = false;
  do {
    aborting = comms_.aborting();
    const bool newly_aborting = aborting && !std::exchange(abort_spread_, true);
    for (const auto& task : oldest_tasks(newly_aborting ? SIZE_MAX : window)) spread_failure(*task);
  } while (aborting != comms_.aborting());
  if (aborting) comms_.start_requested_abort();
}

// NCCL also ends a kernel when it meets an error, so a finished task may still have failed.
void Watchdog::poll_errors(GpuTask& task, absl::InlinedVector<const Comm*, 4>& healthy) {
  if (!task.error.ok()) return;
  const bool finished = task.on_device.load() == GpuTask::OnDevice::kFinished;
  for (const GpuTask::Part& part : task.parts) {
    if (part.comm == nullptr || std::ranges::count(healthy, part.comm.get()) > 0) continue;
    const std::optional<absl::Status> state = comms_.poll(*part.comm);
    if (!state) return;
    if (state->ok()) {
      healthy.push_back(part.comm.get());
      continue;
    }
    task.error = *state;
    task.error_seen = monotonic_now();
    return;
  }
  task.error_free = finished;
}

void Watchdog::spread_failure(GpuTask& task) {
  if (task.published) return;
  GroupHealth& health = task.group->health();
  // The task may be waiting unplanned behind a launch that is blocked.
  const bool needs_gpu = task.planned.load() ? !task.host_only : task.known_to_need_gpu;
  if (needs_gpu && health.failed()) task.end(GpuTask::End::kFailed, health.status());
  if (needs_gpu && comms_.aborting()) task.end(GpuTask::End::kFailed, comms_.cause());
  // An input that fails before the task is planned refuses the task instead.
  if (task.planned.load() && task.group->engine().rank_error().failures() > 0) {
    for (const TaskOutcomeRef& source : task.sources) {
      if (source->failed()) task.end(GpuTask::End::kFailed, source->error());
    }
  }
  const GpuTask::End ending = task.ending.load();
  if (ending == GpuTask::End::kNone) return;
  const bool first_look = !std::exchange(task.failure_spread, true);
  if (ending == GpuTask::End::kRefused) return;
  // The group may have failed already, with a different message for the same cause.
  if (first_look) task.group->engine().rank_error().remember(task.cause);
  health.fail(task.cause);
  if (task.launching.load() && !task.error_free) comms_.request_abort(task.cause);
}

std::vector<Watchdog::Ended> Watchdog::take_ended(size_t window) {
  std::vector<Ended> ended;
  for (const std::shared_ptr<GpuTask>& task : oldest_tasks(window)) {
    // Test the checks first: a failing check ends the task before `awaits_ranks` turns false.
    if (task->published || task->awaits_ranks()) continue;
    const bool failed = task->ended();
    const bool over = failed ? task->failure_spread
                             : task->error_free || (task->planned.load() && task->host_only);
    if (!over) continue;
    // Only try the lock, since the dispatcher may hold it across a CUDA call. A later pass retries.
    if (const std::unique_lock lock(task->mutex, std::try_to_lock); lock) {
      ended.push_back({task, std::move(task->results), failed ? task->cause : absl::OkStatus(),
                       task->conclude()});
      task->published = true;
    }
  }
  last_ended_ = ended.size();
  note_congestion();
  return ended;
}

void Watchdog::note_congestion() {
  const auto oldest =
      std::ranges::find_if(tasks_, [](const auto& task) { return !task->published; });
  congested_.store(unfinished_.load(std::memory_order_relaxed) > kMostDroppedInFlight &&
                       oldest != tasks_.end() && nobody_waits(**oldest),
                   std::memory_order_relaxed);
}

std::vector<std::shared_ptr<GpuTask>> Watchdog::take_released(size_t window) {
  std::vector<std::shared_ptr<GpuTask>> released;
  const auto gone =
      std::ranges::remove_if(oldest_tasks(window), [&](const std::shared_ptr<GpuTask>& task) {
        if (!task->published || is_running(task)) return false;
        released.push_back(task);
        return true;
      });
  tasks_.erase(gone.begin(), gone.end());
  return released;
}

}  // namespace funcol::detail::nccl
