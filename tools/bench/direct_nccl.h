#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>

#include "bench/collective.h"
#include "common/site.h"

namespace funcol::tools::bench {

// The yardstick: NCCL called directly, on a communicator and a stream of its own. Use it only on
// the thread that made it, and never while funcol has work on the GPU.
class DirectNccl {
 public:
  // Every rank calls. Calls come after the work on `site`'s stream, and before its later work.
  static absl::StatusOr<std::unique_ptr<DirectNccl>> connect(const ProcessGroup& world, Site site);
  virtual ~DirectNccl() = default;

  // Whether NCCL has the trial's dtype and op.
  virtual bool has(const Trial& trial) const = 0;
  virtual absl::Status launch(const Trial& trial, const std::byte* input, std::byte* output) = 0;
  // Blocks until the calls have finished, for the world's timeout at most.
  virtual absl::Status drain() = 0;
};

}  // namespace funcol::tools::bench
