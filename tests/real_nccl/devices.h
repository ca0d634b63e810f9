// What the CUDA runtime and NVML must say alike about the simulated devices.
#pragma once

#include <cuda.h>

#include <cstdio>

namespace funcol::real_nccl {

// In a PCI domain that machines do not have, so that NCCL finds no real device under /sys.
inline constexpr char kBusIdFormat[] = "00fc:%02x:00.0";

// Returns -1 if `bus_id` does not belong to a simulated device.
inline int device_with_bus_id(const char* bus_id) {
  unsigned device = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): two hex digits cannot overflow.
  return std::sscanf(bus_id, "%*x:%2x", &device) == 1 ? static_cast<int>(device) : -1;
}

CUresult synchronize_device();

}  // namespace funcol::real_nccl
