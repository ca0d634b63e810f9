#pragma once

#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/duty_cycle.h"
#include "runtime/awaited_calls.h"
#include "transport/published_state.h"

namespace funcol::detail {

// Has each of a rank's queues look for the cause of a stall, and publishes the rank's WaitReport,
// to which its queues and its GPU both contribute.
class StallMonitor {
 public:
  explicit StallMonitor(PublishedState& published) : published_(published) {}

  // For the thread that drives the engine. `finished` counts the rank's finished calls, `awaited`
  // is what this thread waits for, if anything, and `parked` is as WaitState::kParked.
  void watch(absl::Span<OpQueue* const> queues, uint64_t finished, const Completion* awaited,
             bool parked);
  // For the same thread: a queue has moved, so the published waits no longer hold.
  void note_progress() {
    if (std::exchange(waits_posted_, false)) [[unlikely]] {
      set_queue_waits({}, false);
    }
  }

  // Any thread may call the rest. A blocked thread is one that sleeps in the engine.
  void add_blocked_thread(const Awaited& awaited);
  void remove_blocked_thread(const Awaited& awaited);
  // The wait is published with the next `note_alive`.
  void set_device_wait(const std::optional<WaitReport::Wait>& wait);
  void note_alive();

 private:
  void find_awaited_queues(absl::Span<OpQueue* const> queues, absl::Duration now,
                           const Completion* awaited);
  void report_waits(absl::Span<OpQueue* const> queues, absl::Duration now, bool parked);
  void set_queue_waits(const WaitReport& report, bool on_host_only);
  // Needs `report_mutex_`.
  void publish() const;

  // Only the thread that drives the engine uses these fields.
  bool waits_posted_ = false;
  // Threads are blocked, and none of them needs the GPU.
  bool blocked_on_host_ = false;
  DutyCycle dependency_search_{absl::Microseconds(10)};
  uint64_t finished_at_watch_ = 0;
  absl::Duration next_watch_;

  std::mutex blocked_mutex_;
  std::vector<Awaited> blocked_;

  std::mutex report_mutex_;
  PublishedState& published_;
  WaitReport queue_waits_;
  // `blocked_on_host_`, as of `queue_waits_`.
  bool on_host_only_ = false;
  std::optional<WaitReport::Wait> device_wait_;
  absl::Duration alive_;
};

}  // namespace funcol::detail
