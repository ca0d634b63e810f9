#include "nccl/gpu.h"

#include <map>
#include <type_traits>
#include <utility>

#include "base/prefetch.h"
#include "base/status.h"
#include "memory/memory.h"
#include "nccl/device_cache.h"

namespace funcol::detail::nccl {
namespace {

struct Gpus {
  std::mutex mutex;
  std::map<int, std::unique_ptr<Gpu>> by_index;
};

template <class Handle>
Handle take_spare(std::mutex& mutex, std::vector<Handle>& spare) {
  const std::lock_guard lock(mutex);
  if (spare.empty()) return nullptr;
  Handle handle = spare.back();
  spare.pop_back();
  if constexpr (std::is_same_v<Handle, Event*>) {
    if (!spare.empty()) prefetch_to_write(spare.back(), sizeof(Event));
  }
  return handle;
}

}  // namespace

Stream for_any_thread(Stream stream) { return is_per_thread(native(stream)) ? Stream() : stream; }

absl::Status run_in_context(Device device, absl::FunctionRef<absl::Status()> body) {
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device));
  const Gpu::Scope scope(*gpu);
  return body();
}

absl::Status launch_kernel(const KernelCall& call, Device device, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device));
  const Gpu::Scope scope(*gpu);
  return gpu->kernels().launch(call, native(stream));
}

void release(Event* event) {
  Gpu& gpu = event->gpu;
  if (!Memory::drop_reference(event->shares)) return;
  if (gpu.inherited()) return delete event;
  event->shares.store(1, std::memory_order_relaxed);
  const std::lock_guard lock(gpu.pool_mutex_);
  gpu.spare_events_.push_back(event);
}

absl::StatusOr<bool> Event::passed() const {
  const CUresult result = gpu.cuda().cuEventQuery(handle);
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) return result == CUDA_SUCCESS;
  return gpu.cuda().failure(result, text("work on ", gpu.device(), " failed"));
}

absl::Status Event::block(CUstream waiting) const {
  return gpu.cuda().check(gpu.cuda().cuStreamWaitEvent(waiting, handle, 0), "ordering a stream");
}

Gpu::Scope::Scope(const Gpu& gpu) : gpu_(gpu) {
  // The calls below fail only once the driver is unusable, and then so do the calls inside the
  // scope.
  gpu_.cuda_.cuCtxGetCurrent(&previous_);
  if (previous_ != gpu_.context_) gpu_.cuda_.cuCtxSetCurrent(gpu_.context_);
  gpu_.cuda_.cuThreadExchangeStreamCaptureMode(&mode_);
}

Gpu::Scope::~Scope() {
  if (exiting()) return;
  gpu_.cuda_.cuThreadExchangeStreamCaptureMode(&mode_);
  if (previous_ != gpu_.context_) gpu_.cuda_.cuCtxSetCurrent(previous_);
}

absl::StatusOr<Gpu*> Gpu::get(Device device) {
  if (device.is_cpu()) return invalid("the device must be a GPU, and not ", device);
  FUNCOL_ASSIGN_OR_RETURN(const CudaApi* cuda, CudaApi::load());
  if (device.index() < 0 || device.index() >= cuda->device_count) {
    return absl::FailedPreconditionError(
        text("there is no ", device, ": the driver shows ", cuda->device_count, " GPUs"));
  }
  auto& gpus = process_local<Gpus>();
  const std::lock_guard lock(gpus.mutex);
  std::unique_ptr<Gpu>& known = gpus.by_index[device.index()];
  if (known != nullptr) return known.get();

  CUdevice handle = 0;
  CUcontext context = nullptr;
  const std::string action = text("opening ", device);
  FUNCOL_RETURN_IF_ERROR(cuda->check(cuda->cuDeviceGet(&handle, device.index()), action));
  FUNCOL_RETURN_IF_ERROR(cuda->check(cuda->cuDevicePrimaryCtxRetain(&context, handle), action));
  auto gpu = std::make_unique<Gpu>(*cuda, device, context);
  {
    // Load now, since loading a kernel at its first launch could wait for a stuck collective.
    const Scope scope(*gpu);
    FUNCOL_RETURN_IF_ERROR(gpu->kernels_.load());
  }
  watch_for_exit();
  known = std::move(gpu);
  return known.get();
}

Gpu::Gpu(const CudaApi& cuda, Device device, CUcontext context)
    : cuda_(cuda),
      device_(device),
      context_(context),
      cache_(std::make_unique<DeviceCache>(*this)) {}

Gpu::~Gpu() = default;

absl::StatusOr<EventRef> Gpu::record(CUstream stream) {
  auto event = EventRef::adopt(take_spare(pool_mutex_, spare_events_));
  if (!event) {
    CUevent handle = nullptr;
    FUNCOL_RETURN_IF_ERROR(
        cuda_.check(cuda_.cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING), "creating an event"));
    event = EventRef::adopt(new Event(*this, handle));
  }
  event->stream = stream;
  FUNCOL_RETURN_IF_ERROR(
      cuda_.check(cuda_.cuEventRecord(event->handle, stream), "recording an event"));
  return event;
}

absl::StatusOr<bool> Gpu::is_capturing(CUstream stream) const {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  FUNCOL_RETURN_IF_ERROR(
      cuda_.check(cuda_.cuStreamIsCapturing(stream, &capture), "using a stream"));
  const bool capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (capturing && is_per_thread(stream)) {
    return invalid(
        "funcol cannot be captured on cudaStreamPerThread; capture a stream that you made");
  }
  return capturing;
}

absl::Status Gpu::keep_with_graph(CUstream stream, std::shared_ptr<const void> held) const {
  using Holder = std::shared_ptr<const void>;
  constexpr std::string_view kAction = "tying memory to a graph";
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
#if CUDA_VERSION >= 13000
  const CUresult found =
      cuda_.cuStreamGetCaptureInfo(stream, &capture, nullptr, &graph, nullptr, nullptr, nullptr);
#else
  const CUresult found =
      cuda_.cuStreamGetCaptureInfo(stream, &capture, nullptr, &graph, nullptr, nullptr);
#endif
  FUNCOL_RETURN_IF_ERROR(cuda_.check(found, kAction));
  if (capture != CU_STREAM_CAPTURE_STATUS_ACTIVE) return invalid("the stream's capture has failed");
  auto* holder = new Holder(std::move(held));
  CUuserObject object = nullptr;
  CUresult result = cuda_.cuUserObjectCreate(
      &object, holder, [](void* kept) { delete static_cast<Holder*>(kept); }, 1,
      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (result != CUDA_SUCCESS) {
    delete holder;
  } else {
    result = cuda_.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result != CUDA_SUCCESS) cuda_.cuUserObjectRelease(object, 1);
  }
  return cuda_.check(result, kAction);
}

absl::StatusOr<CUstream> Gpu::take_stream() {
  // The driver clamps this value to its highest priority, so that a collective's kernel does not
  // wait for room while its peers spin.
  constexpr int kPriority = -100;
  CUstream stream = take_spare(pool_mutex_, spare_streams_);
  if (stream != nullptr) return stream;
  FUNCOL_RETURN_IF_ERROR(
      cuda_.check(cuda_.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, kPriority),
                  "creating a stream"));
  return stream;
}

void Gpu::return_stream(CUstream stream) {
  const std::lock_guard lock(pool_mutex_);
  spare_streams_.push_back(stream);
}

}  // namespace funcol::detail::nccl
