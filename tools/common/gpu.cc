#include "common/gpu.h"

#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "base/status.h"
#include "nccl/gpu.h"

namespace funcol::tools::gpu {
namespace {

using detail::nccl::address;
using detail::nccl::CudaApi;
using detail::nccl::Gpu;
using detail::nccl::native;

template <class Call>
absl::Status call_on(Device device, std::string_view name, Call call) {
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device));
  const Gpu::Scope scope(*gpu);
  return gpu->cuda().check(call(gpu->cuda()), name);
}

}  // namespace

absl::StatusOr<std::string> name_of(Device device) {
  std::array<char, 256> name = {};
  FUNCOL_RETURN_IF_ERROR(call_on(device, "cuDeviceGetName", [&](const CudaApi& cuda) {
    CUdevice handle = 0;
    const CUresult found = cuda.cuDeviceGet(&handle, device.index());
    return found != CUDA_SUCCESS ? found
                                 : cuda.cuDeviceGetName(name.data(), name.size() - 1, handle);
  }));
  return name.data();
}

absl::StatusOr<Stream> numbered_stream(Device device, int number) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, CUstream> streams;
  const std::lock_guard lock(mutex);
  CUstream& stream = streams[{device.index(), number}];
  if (stream == nullptr) {
    FUNCOL_RETURN_IF_ERROR(call_on(device, "cuStreamCreateWithPriority", [&](const CudaApi& cuda) {
      return cuda.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, /*priority=*/0);
    }));
  }
  return Stream(stream);
}

absl::Status synchronize(DeviceStream device_stream) {
  return call_on(device_stream.device, "cuStreamSynchronize", [&](const CudaApi& cuda) {
    return cuda.cuStreamSynchronize(native(device_stream.stream));
  });
}

absl::Status fill(DeviceStream device_stream, absl::Span<std::byte> memory, std::byte value) {
  return call_on(device_stream.device, "cuMemsetD8Async", [&](const CudaApi& cuda) {
    return cuda.cuMemsetD8Async(address(memory.data()), std::to_integer<unsigned char>(value),
                                memory.size(), native(device_stream.stream));
  });
}

}  // namespace funcol::tools::gpu
