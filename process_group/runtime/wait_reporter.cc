#include "runtime/wait_reporter.h"

#include <algorithm>

#include "base/deadline.h"

namespace funcol::detail {

void WaitReporter::set_queue_waits(const WaitReport& report, bool on_host_only) {
  const std::lock_guard lock(mutex_);
  queues_ = report;
  on_host_only_ = on_host_only;
  post();
}

void WaitReporter::set_device_wait(const std::optional<WaitReport::Wait>& wait) {
  const std::lock_guard lock(mutex_);
  device_ = wait;
}

void WaitReporter::note_alive() {
  const std::lock_guard lock(mutex_);
  alive_ = monotonic_now();
  post();
}

void WaitReporter::post() const {
  WaitReport report = queues_;
  report.alive = alive_;
  if (device_ && (report.count < std::ssize(report.waits) || !report.waits.back().awaited)) {
    if (report.count == 0) report.written = alive_;
    report.count = std::min<int>(report.count + 1, std::ssize(report.waits));
    WaitReport::Wait& wait = report.waits[report.count - 1] = *device_;
    // A thread that is in none of the host's calls may be blocked on a stream, unseen by funcol.
    wait.awaited = !on_host_only_;
    if (wait.awaited) report.state = WaitState::kWaiting;
  }
  backend_.post_waits(report);
}

}  // namespace funcol::detail
