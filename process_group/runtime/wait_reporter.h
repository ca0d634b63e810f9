#pragma once

#include <mutex>
#include <optional>

#include "transport/backend.h"

namespace funcol::detail {

// Posts a rank's WaitReport, to which its queues and its GPU both contribute. Any thread may call
// it.
class WaitReporter {
 public:
  explicit WaitReporter(Backend& backend) : backend_(backend) {}

  // `on_host_only` says that threads are blocked, and that none of them needs the GPU.
  void set_queue_waits(const WaitReport& report, bool on_host_only = false);
  // It is posted with the next `note_alive`.
  void set_device_wait(const std::optional<WaitReport::Wait>& wait);
  void note_alive();

 private:
  // Needs the mutex.
  void post() const;

  Backend& backend_;
  std::mutex mutex_;
  WaitReport queues_;
  bool on_host_only_ = false;
  std::optional<WaitReport::Wait> device_;
  absl::Duration alive_;
};

}  // namespace funcol::detail
