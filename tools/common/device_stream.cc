#include "common/device_stream.h"

#include <algorithm>

#include "base/status.h"
#include "common/gpu.h"

namespace funcol::tools {

absl::StatusOr<DeviceStream> get_device_stream(Device device, int stream) {
  DeviceStream device_stream = {device};
  if (!device.is_cpu() && stream != 0) {
    FUNCOL_ASSIGN_OR_RETURN(device_stream.stream, gpu::numbered_stream(device, stream));
  }
  return device_stream;
}

absl::Status synchronize(DeviceStream device_stream) {
  return device_stream.device.is_cpu() ? absl::OkStatus() : gpu::synchronize(device_stream);
}

absl::StatusOr<Tensor> make_tensor(absl::Span<const std::byte> bytes, Dims shape, DType dtype,
                                   DeviceStream device_stream) {
  FUNCOL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::empty(shape, dtype));
  FUNCOL_RETURN_IF_ERROR(tensor.write_bytes(
      [&](absl::Span<std::byte> memory) { std::ranges::copy(bytes, memory.begin()); }));
  return tensor.to(device_stream.device, device_stream.stream);
}

absl::StatusOr<Tensor> still_being_written(const Tensor& tensor) {
  return tensor.device().is_cpu() ? tensor : tensor.clone();
}

absl::StatusOr<Bytes> read_bytes(const Tensor& tensor) {
  FUNCOL_ASSIGN_OR_RETURN(const Tensor on_host, tensor.to(Device::cpu()));
  FUNCOL_ASSIGN_OR_RETURN(const auto bytes, on_host.bytes());
  return Bytes(bytes.begin(), bytes.end());
}

void scribble(absl::Span<std::byte> memory) { std::ranges::fill(memory, kScribble); }

absl::Status scribble(Tensor& tensor, Stream stream) {
  tensor.use_on(stream);
  FUNCOL_ASSIGN_OR_RETURN(void* const data, tensor.mutable_data());
  const absl::Span<std::byte> memory(static_cast<std::byte*>(data), tensor.nbytes());
  if (!tensor.device().is_cpu() && !memory.empty()) {
    return gpu::fill({tensor.device(), stream}, memory, kScribble);
  }
  scribble(memory);
  return absl::OkStatus();
}

}  // namespace funcol::tools
