#include "base/deadline.h"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>

#include "base/status.h"

namespace funcol::detail {
namespace {

// Relaxed: it only grows, and guards no other data.
std::atomic<int64_t> nanoseconds_advanced = 0;

}  // namespace

absl::Duration monotonic_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  // Abseil carries whole seconds out of tv_nsec.
  now.tv_nsec += nanoseconds_advanced.load(std::memory_order_relaxed);
  return absl::DurationFromTimespec(now);
}

int64_t monotonic_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

void advance_clock(absl::Duration step) {
  nanoseconds_advanced.fetch_add(absl::ToInt64Nanoseconds(step), std::memory_order_relaxed);
}

absl::Duration Deadline::remaining() const {
  return std::max(at_ - monotonic_now(), absl::ZeroDuration());
}

int Deadline::poll_milliseconds() const {
  const absl::Duration wait = std::min(remaining(), absl::Hours(1));
  return static_cast<int>(absl::ToInt64Milliseconds(absl::Ceil(wait, absl::Milliseconds(1))));
}

absl::Status wait_for_descriptor(int descriptor, short events, const Deadline& deadline) {
  while (true) {
    pollfd request{descriptor, events, 0};
    const int ready = poll(&request, 1, deadline.poll_milliseconds());
    if (ready > 0) return absl::OkStatus();
    if (ready < 0 && errno != EINTR) return system_error("poll", errno);
    if (deadline.passed()) return absl::DeadlineExceededError("timed out");
  }
}

}  // namespace funcol::detail
