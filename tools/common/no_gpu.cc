// In a build without the NCCL backend, count_devices gives the error that says so.
#include "common/gpu.h"
#include "runtime/device_queue.h"

namespace funcol::tools::gpu {

absl::StatusOr<std::string> name_of(Device /*device*/) { return detail::count_devices().status(); }

absl::StatusOr<Stream> numbered_stream(Device /*device*/, int /*number*/) {
  return detail::count_devices().status();
}

absl::Status synchronize(DeviceStream /*device_stream*/) {
  return detail::count_devices().status();
}

absl::Status fill(DeviceStream /*device_stream*/, absl::Span<std::byte> /*memory*/,
                  std::byte /*value*/) {
  return detail::count_devices().status();
}

}  // namespace funcol::tools::gpu
