#include "runtime/stall_monitor.h"

#include <algorithm>
#include <ctime>

#include "base/deadline.h"
#include "runtime/op_queue.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(2);

absl::Duration thread_cpu_time() {
  timespec spent{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
  return absl::DurationFromTimespec(spent);
}

}  // namespace

void StallMonitor::watch(absl::Span<OpQueue* const> queues, uint64_t finished,
                         const Completion* awaited, bool parked) {
  const absl::Duration now = monotonic_now();
  if (now < next_watch_) return;
  next_watch_ = now + kWatchInterval;
  if (std::ranges::any_of(queues, &OpQueue::stalled)) {
    find_awaited_queues(queues, now, awaited);
    report_waits(queues, now, parked);
  }
  const bool moved = std::exchange(finished_at_watch_, finished) != finished;
  for (OpQueue* queue : queues) queue->watch(now, moved);
}

void StallMonitor::find_awaited_queues(absl::Span<OpQueue* const> queues, absl::Duration now,
                                       const Completion* awaited) {
  if (!dependency_search_.due(now)) return;
  std::unique_lock lock(blocked_mutex_);
  std::vector<Awaited> all = blocked_;
  lock.unlock();
  if (awaited != nullptr) all.push_back(Awaited::of(*awaited));
  const absl::Duration started = thread_cpu_time();
  const DependencySearch search = mark_awaited_queues(queues, all, now);
  blocked_on_host_ = !all.empty() && !search.needs_device;
  // Where a search is slow, as under a sanitizer, searches must still leave time for the calls.
  dependency_search_.note_pass(now + 8 * (thread_cpu_time() - started), search.items);
}

void StallMonitor::report_waits(absl::Span<OpQueue* const> queues, absl::Duration now,
                                bool parked) {
  WaitReport report{.written = now};
  for (OpQueue* queue : queues) {
    // The rank may yet move in a way that the report does not show.
    if (queue->awaited() && (!queue->add_wait_to(report) || queue->takes_any_rank()))
      parked = false;
  }
  const bool blocked = !report.waits.empty() || report.unsure;
  const bool unsure = report.unsure;
  for (OpQueue* queue : queues) {
    if (!queue->awaited()) queue->add_wait_to(report);
  }
  if (blocked) {
    report.state = parked ? WaitState::kParked : WaitState::kWaiting;
    report.unsure = unsure;
  }
  if (report.waits.empty() && !report.unsure) return;
  set_queue_waits(report, blocked_on_host_);
  waits_posted_ = true;
}

void StallMonitor::add_blocked_thread(const Awaited& awaited) {
  const std::lock_guard lock(blocked_mutex_);
  blocked_.push_back(awaited);
}

void StallMonitor::remove_blocked_thread(const Awaited& awaited) {
  const std::lock_guard lock(blocked_mutex_);
  blocked_.erase(std::ranges::find(blocked_, awaited));
}

void StallMonitor::set_queue_waits(const WaitReport& report, bool on_host_only) {
  const std::lock_guard lock(report_mutex_);
  queue_waits_ = report;
  on_host_only_ = on_host_only;
  publish();
}

void StallMonitor::set_device_wait(const std::optional<WaitReport::Wait>& wait) {
  const std::lock_guard lock(report_mutex_);
  device_wait_ = wait;
}

void StallMonitor::note_alive() {
  const std::lock_guard lock(report_mutex_);
  alive_ = monotonic_now();
  publish();
}

void StallMonitor::publish() const {
  WaitReport report = queue_waits_;
  report.alive = alive_;
  if (device_wait_ && report.waits.full() && !report.waits.items.back().awaited)
    --report.waits.count;
  if (device_wait_ && !report.waits.full()) {
    if (report.waits.empty()) report.written = alive_;
    WaitReport::Wait wait = *device_wait_;
    // A thread that is in none of the host's calls may be blocked on a stream, unseen by funcol.
    wait.awaited = !on_host_only_;
    if (wait.awaited) report.state = WaitState::kWaiting;
    report.waits.push_back(wait);
  }
  published_.post_waits(report);
}

}  // namespace funcol::detail
