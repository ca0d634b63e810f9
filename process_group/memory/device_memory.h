// Memory on a GPU. The NCCL backend implements these functions; without it, they return errors.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/view.h"
#include "memory/memory.h"

namespace funcol::detail {

// `bytes` is positive, and `allocator` is null or serves the device.
absl::StatusOr<Ref<Memory>> allocate_on_device(int64_t bytes, Device device, Stream stream,
                                               const std::shared_ptr<Allocator>& allocator);
Ref<Memory> borrow_on_device(const void* data, Device device, std::function<void()> deleter);
// Makes `stream` the memory's current stream, ordered after all the work that uses `memory`.
absl::Status hand_to_stream(Memory& memory, Stream stream);
// Whether `stream` is capturing a graph.
absl::StatusOr<bool> is_capturing(Device device, Stream stream);
// If the memory's current stream is capturing, keeps the memory as long as the graph.
absl::Status keep_if_capturing(Memory& memory);
// Copies on `stream`, which becomes the current stream of both views' memory. The copy follows all
// the work that uses the target, and the work on the source's current stream.
absl::Status copy_on_device(const View& source, const View& target, Stream stream);

// The fills and copies below run on the device memory's current stream, and need a nonzero size.
absl::Status zero_on_device(Memory& target, int64_t bytes);
absl::Status pack_on_device(const View& source, Memory& target, int64_t offset);
// Copies between host and device block until they are done.
absl::Status copy_to_device(const std::byte* source, Memory& target, int64_t bytes);
absl::Status copy_to_host(const View& contiguous_source, std::byte* target);

}  // namespace funcol::detail
