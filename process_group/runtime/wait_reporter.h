#pragma once

#include <mutex>
#include <optional>

#include "runtime/backend.h"

namespace funcol::detail {

// Posts a rank's WaitReport, to which its lanes and its GPU both contribute. Any thread may call
// it.
class WaitReporter {
 public:
  explicit WaitReporter(Backend& backend) : backend_(backend) {}

  void set_lane_waits(const WaitReport& report);
  // It is posted with the next `note_alive`.
  void set_device_wait(const std::optional<WaitReport::Wait>& wait);
  void note_alive();

 private:
  // Needs the mutex.
  void post() const;

  Backend& backend_;
  std::mutex mutex_;
  WaitReport lanes_;
  std::optional<WaitReport::Wait> device_;
  absl::Duration alive_;
};

}  // namespace funcol::detail
