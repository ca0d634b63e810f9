// NVIDIA's libraries shut down in exit handlers, and must not be called afterwards.
#pragma once

#include <absl/time/time.h>

namespace funcol::detail::nccl {

// Whether the process has begun to exit, after which no call of CUDA or NCCL may begin.
bool exiting();

// Delays the process's exit while this object exists, for at most `limit` from its construction.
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
