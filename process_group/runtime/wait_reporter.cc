#include "runtime/wait_reporter.h"

#include "base/deadline.h"

namespace funcol::detail {

void WaitReporter::set_lane_waits(const WaitReport& report) {
  const std::lock_guard lock(mutex_);
  lanes_ = report;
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
  WaitReport report = lanes_;
  report.alive = alive_;
  if (device_ && report.count < std::ssize(report.waits)) {
    if (report.count == 0) report.written = alive_;
    report.waits[report.count++] = *device_;
    // A stuck GPU holds up the rank's later calls, wherever its program is.
    report.attention = Attention::kWaiting;
  }
  backend_.post_waits(report);
}

}  // namespace funcol::detail
