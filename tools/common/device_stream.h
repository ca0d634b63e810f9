// Data on the host or on a GPU, handled alike.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstddef>
#include <vector>

#include "funcol/tensor.h"

namespace funcol::tools {

using Bytes = std::vector<std::byte>;

// Fills memory that no result should depend on.
inline constexpr std::byte kScribble{0xa5};

// A device, and the stream on it that orders the work. The default is the host.
struct DeviceStream {
  Device device = {};
  Stream stream = {};
};

// Stream 0 is the device's default stream. The other streams are the tools' own and last until
// exit, since a call that nobody waits for may outlive anything else.
absl::StatusOr<DeviceStream> get_device_stream(Device device, int stream);

// Blocks until the work on the stream has finished.
absl::Status synchronize(DeviceStream device_stream);

// A tensor with a copy of `bytes`, in storage of its own.
absl::StatusOr<Tensor> make_tensor(absl::Span<const std::byte> bytes, Dims shape, DType dtype,
                                   DeviceStream device_stream = {});

// On a GPU, a copy that the tensor's stream has yet to make, so that a reader of the copy that is
// not ordered after that stream sees wrong data. On the host, the tensor itself.
absl::StatusOr<Tensor> still_being_written(const Tensor& tensor);

// The bytes of a contiguous tensor, read on its current stream.
absl::StatusOr<Bytes> read_bytes(const Tensor& tensor);

void scribble(absl::Span<std::byte> memory);
// On a GPU, enqueues the fill on `stream` and does not wait.
absl::Status scribble(Tensor& tensor, Stream stream);

}  // namespace funcol::tools
