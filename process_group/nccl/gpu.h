#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "funcol/process_group/detail/ref.h"
#include "funcol/process_group/device.h"
#include "nccl/cuda_api.h"
#include "nccl/exported.h"
#include "nccl/kernels.h"
#include "nccl/process_exit.h"

namespace funcol::detail::nccl {

class DeviceCache;
class Gpu;

inline CUstream native(Stream stream) { return static_cast<CUstream>(stream.native()); }
inline CUdeviceptr address(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

// Maps cudaStreamPerThread, which is a different stream on each thread, to the default stream,
// which is ordered with every per-thread stream. Use it wherever a stream is remembered. Other
// streams map to themselves.
Stream for_any_thread(Stream stream);

inline bool is_per_thread(CUstream stream) {
  return stream == CU_STREAM_PER_THREAD;  // NOLINT(performance-no-int-to-ptr)
}

// A point in a stream's work. Recorded once, and returned to the pool by its last holder.
struct Event {
  Event(Gpu& owner, CUevent event) : gpu(owner), handle(event) {}

  // `passed` and `block` need a Gpu::Scope.
  absl::StatusOr<bool> passed() const;
  absl::Status block(CUstream waiting) const;

  friend void retain(Event* event) { event->shares.fetch_add(1, std::memory_order_relaxed); }
  friend void release(Event* event);

  Gpu& gpu;
  CUevent handle;
  // Only for comparing: the stream may have been destroyed.
  CUstream stream = nullptr;
  // Ordered as Memory's count is.
  std::atomic<uint32_t> shares{1};
};
using EventRef = Ref<Event>;

// One device's primary context, which frameworks share, and the state that funcol keeps for the
// device until the process exits. Thread-safe; calls need a Scope.
class Gpu {
 public:
  // Makes the context current, and relaxes the capture mode so that this thread can query and
  // allocate while some stream is being captured. The destructor restores both.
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
  const Kernels& kernels() const { return kernels_; }

  absl::StatusOr<EventRef> record(CUstream stream);
  // Fails for a capture of cudaStreamPerThread, to which no other thread could add work.
  absl::StatusOr<bool> is_capturing(CUstream stream) const;
  // Keeps `held` alive as long as the graph that `stream` is capturing, or any instance of that
  // graph. The destructor of `held` must make no CUDA call.
  absl::Status keep_with_graph(CUstream stream, std::shared_ptr<const void> held) const;

  // Streams are pooled and never destroyed, since a framework's allocator is passed the stream when
  // a result is freed.
  absl::StatusOr<CUstream> take_stream();
  void return_stream(CUstream stream);

 private:
  friend void release(Event* event);

  const CudaApi& cuda_;
  Device device_;
  CUcontext context_;
  ForkGuard fork_guard_;
  std::unique_ptr<DeviceCache> cache_;
  Kernels kernels_{cuda_};

  std::mutex pool_mutex_;
  std::vector<Event*> spare_events_;
  std::vector<CUstream> spare_streams_;
};

}  // namespace funcol::detail::nccl
