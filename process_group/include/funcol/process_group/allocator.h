#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "funcol/process_group/device.h"

namespace funcol {

// A framework's own source of memory for results. Any thread may call it, funcol's included, and it
// must not call funcol. Other ranks cannot map such memory, so large host calls make an extra copy.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // funcol's own allocator serves the devices that this allocator does not.
  virtual bool serves(Device /*device*/) const { return true; }

  // `bytes` is positive. The memory is aligned to 16 bytes or more and, on a GPU, usable by work
  // that is put on `stream` from now on. An error or an exception fails the call that needed it.
  virtual absl::StatusOr<void*> allocate(int64_t bytes, Device device, Stream stream) = 0;
  // Takes what `allocate` returned and was given.
  virtual void deallocate(void* data, int64_t bytes, Device device, Stream stream) = 0;
};

// This process's use of funcol's own allocator for large host tensors.
struct HostMemoryStats {
  // Allocated here and still held, by this process or by another rank.
  int64_t bytes_in_use = 0;
  // Freed and kept for reuse; never above `cache_limit`.
  int64_t bytes_cached = 0;
  int64_t cache_limit = 0;
};

// The figures as they are now. Any thread may call this function and `set_host_cache_limit`.
HostMemoryStats host_memory_stats();

// Sets the most freed memory that is kept, and gives the excess back to the system.
void set_host_cache_limit(int64_t bytes);

// This process's freed memory on one GPU, which funcol's own allocator keeps for reuse.
struct DeviceMemoryStats {
  int64_t bytes_cached = 0;
  // The cache is trimmed to this before it grows, and once a group has been idle for a second.
  int64_t cache_limit = 0;
};

// Any thread may call the three functions below. Lowering the limit and releasing the cache give
// memory back to the driver, which waits for all work on the GPU.
absl::StatusOr<DeviceMemoryStats> device_memory_stats(Device device);
absl::Status set_device_cache_limit(Device device, int64_t bytes);
// Frees all that is cached, as for a framework whose own allocator has run out.
absl::Status release_device_cache(Device device);

}  // namespace funcol
