#include "common/gpu.h"
#include "runtime/device_queue.h"

namespace funcol::tools::gpu {

absl::Status check_available() { return detail::count_devices().status(); }

absl::StatusOr<std::string> name_of(Device /*device*/) { return check_available(); }

absl::StatusOr<Stream> numbered_stream(Device /*device*/, int /*number*/) {
  return check_available();
}

absl::Status synchronize(DeviceStream /*device_stream*/) { return check_available(); }

absl::Status fill(DeviceStream /*device_stream*/, absl::Span<std::byte> /*memory*/,
                  std::byte /*value*/) {
  return check_available();
}

}  // namespace funcol::tools::gpu
