#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>

#include "common/device_stream.h"
#include "funcol/process_group/process_group.h"

namespace funcol::tools::bench {

// An instantiated CUDA graph, which is launched on the stream that it was captured from.
class CudaGraph {
 public:
  // Records what `work` enqueues on the stream. Other threads may use CUDA meanwhile.
  static absl::StatusOr<std::unique_ptr<CudaGraph>> capture(DeviceStream device_stream,
                                                            absl::FunctionRef<absl::Status()> work);
  virtual ~CudaGraph() = default;

  virtual absl::Status launch() = 0;
  // Blocks until the launches have finished. funcol's watchdog does not see replays, so this gives
  // up when `world` fails or its timeout passes.
  virtual absl::Status drain(const ProcessGroup& world) = 0;
};

}  // namespace funcol::tools::bench
