#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>

#include "bench/sweep_point.h"
#include "common/device_stream.h"
#include "funcol/process_group/process_group.h"

namespace funcol::tools::bench {

// The baseline: NCCL called directly, on a communicator and a stream of its own. Use the object
// only on the thread that made it, and never while funcol has work on the GPU.
class DirectNccl {
 public:
  // Every rank calls this. A launch is ordered between the earlier and later work on
  // `device_stream.stream`.
  static absl::StatusOr<std::unique_ptr<DirectNccl>> connect(const ProcessGroup& world,
                                                             DeviceStream device_stream);
  virtual ~DirectNccl() = default;

  // Whether NCCL has the point's dtype and op.
  virtual bool supports(const SweepPoint& point) const = 0;
  virtual absl::Status launch(const SweepPoint& point, const std::byte* input,
                              std::byte* output) = 0;
  // Blocks until the calls have finished, for the world's timeout at most.
  virtual absl::Status drain() = 0;
};

}  // namespace funcol::tools::bench
