// The tools' own CUDA calls. In a build without the NCCL backend, each returns an error.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <string>

#include "common/device_stream.h"

namespace funcol::tools::gpu {

absl::StatusOr<std::string> name_of(Device device);

// A non-blocking stream. The same device and number always give the same stream.
absl::StatusOr<Stream> numbered_stream(Device device, int number);
absl::Status synchronize(DeviceStream device_stream);

// Enqueues the fill on the stream, and does not wait.
absl::Status fill(DeviceStream device_stream, absl::Span<std::byte> memory, std::byte value);

}  // namespace funcol::tools::gpu
