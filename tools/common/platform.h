#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "funcol/process_group/process_group.h"

namespace funcol::tools {

// What a run used. Every report names its platform, so that a simulated run cannot pass for a
// GPU's.
struct Platform {
  // The backend that moves the data, such as "shm" or "nccl".
  std::string backend = {};
  // "cpu", or the driver's name for the GPU.
  std::string device = {};
};

// The platform of the calling rank.
absl::StatusOr<Platform> platform_of(const ProcessGroup& world);

// "backend shm, device cpu".
std::string describe(const Platform& platform);

// Whether the driver's name for a device is that of the tests' simulated CUDA.
bool is_simulated(std::string_view device_name);

// The value of --backend, or else of FUNCOL_BACKEND. Empty if neither is set.
std::string chosen_backend(const std::string& flag);

}  // namespace funcol::tools
