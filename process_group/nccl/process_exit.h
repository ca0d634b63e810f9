// NVIDIA's libraries take themselves apart in exit handlers, after which they may not be called.
#pragma once

#include <absl/time/time.h>

namespace funcol::detail::nccl {

// Whether the process has begun to exit, after which no call of CUDA or NCCL may begin.
bool exiting();

// Holds up the process's exit while it lives, but for no longer than `limit` from its making.
class ExitDelay {
 public:
  explicit ExitDelay(absl::Duration limit);
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  // False if the exit had already begun.
  bool granted() const { return granted_; }

 private:
  bool granted_;
};

}  // namespace funcol::detail::nccl
