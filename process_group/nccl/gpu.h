#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "funcol/process_group/device.h"
#include "nccl/cuda_api.h"
#include "nccl/guest.h"
#include "nccl/process_exit.h"

namespace funcol::detail::nccl {

class DeviceCache;
class Gpu;
class Kernels;

inline CUstream native(Stream stream) { return static_cast<CUstream>(stream.native()); }
inline CUdeviceptr address(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

// cudaStreamPerThread means another stream on each thread. The default stream is ordered with all
// of them, so it stands in wherever a stream is remembered. Any other stream stands for itself.
Stream for_any_thread(Stream stream);

// A point in a stream's work. It is recorded once, and goes back to the pool with its last holder.
struct Event {
  Event(Gpu& owner, CUevent event, CUstream recorded_on)
      : gpu(owner), handle(event), stream(recorded_on) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  // `passed` and `hold_up` need a Gpu::Scope.
  absl::StatusOr<bool> passed() const;
  absl::Status hold_up(CUstream waiting) const;

  Gpu& gpu;
  CUevent handle;
  // Only for comparing: the stream may have been destroyed.
  CUstream stream;
};
using EventRef = std::shared_ptr<const Event>;

// One device's primary context, which frameworks use too, with what funcol keeps in it until the
// process exits. Any thread may call it, inside a Scope.
class Gpu {
 public:
  // Makes the context current, and lets this thread query and allocate while some stream is being
  // captured. Both are put back afterwards.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Gpu& gpu_;
    CUcontext previous_ = nullptr;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  // Needs no Scope.
  static absl::StatusOr<Gpu*> get(Device device);
  Gpu(const CudaApi& cuda, Device device, CUcontext context);
  ~Gpu();

  const CudaApi& cuda() const { return cuda_; }
  Device device() const { return device_; }
  bool inherited() const { return fork_guard_.inherited(); }
  bool usable() const { return !inherited() && !exiting(); }
  DeviceCache& cache() const { return *cache_; }
  const Kernels& kernels() const { return *kernels_; }

  absl::StatusOr<EventRef> record(CUstream stream);
  // An error for a capture of cudaStreamPerThread, to which no other thread could add.
  absl::StatusOr<bool> is_capturing(CUstream stream) const;
  // Keeps `held` for as long as the graph that `stream` is capturing, or any instance of it, lives.
  // Destroying it must call no CUDA.
  absl::Status keep_with_graph(CUstream stream, std::shared_ptr<const void> held) const;

  // Streams are kept, since a framework's allocator is told of one when a result is freed.
  absl::StatusOr<CUstream> take_stream();
  void return_stream(CUstream stream);

 private:
  friend struct Event;

  const CudaApi& cuda_;
  Device device_;
  CUcontext context_;
  ForkGuard fork_guard_;
  std::unique_ptr<DeviceCache> cache_;
  std::unique_ptr<Kernels> kernels_;

  std::mutex pool_mutex_;
  std::vector<CUevent> spare_events_;
  std::vector<CUstream> spare_streams_;
};

}  // namespace funcol::detail::nccl
