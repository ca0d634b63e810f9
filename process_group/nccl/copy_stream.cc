#include "memory/copy_stream.h"

#include "base/status.h"
#include "memory/device_memory.h"
#include "nccl/gpu.h"
#include "runtime/device_queue.h"

namespace funcol::detail {
namespace nccl {
namespace {

class GpuCopyStream final : public CopyStream {
 public:
  GpuCopyStream(Gpu& gpu, CUstream stream, int64_t capacity)
      : gpu_(gpu), stream_(stream), capacity_(capacity) {}
  ~GpuCopyStream() override {
    buffer_ = {};
    gpu_.return_stream(stream_);
  }

  absl::Status download(const View& source, std::byte* target) override {
    FUNCOL_ASSIGN_OR_RETURN(const View staged, stage(source.bytes));
    note_derived(*source.memory, *buffer_);
    FUNCOL_RETURN_IF_ERROR(copy_on_device(source, staged));
    return copy_to_host(staged, target);
  }

  absl::Status upload(const View& source, const View& target) override {
    FUNCOL_ASSIGN_OR_RETURN(View staged, stage(source.run));
    FUNCOL_RETURN_IF_ERROR(copy_to_device(source.base + source.offset, *buffer_, source.run));
    staged.convert(source.conversion);
    return copy_on_device(staged, target);
  }

 private:
  // The buffer's first `bytes`. It is allocated here, so that `create` does not wait for the GPU.
  absl::StatusOr<View> stage(int64_t bytes) {
    if (!gpu_.usable()) return absl::CancelledError("the process is exiting");
    if (!buffer_) {
      FUNCOL_ASSIGN_OR_RETURN(
          buffer_, allocate_on_device(capacity_, gpu_.device(), Stream(stream_), nullptr));
    }
    View view = View::contiguous(buffer_->data(), bytes);
    view.memory = buffer_.get();
    return view;
  }

  absl::Status copy_on_device(const View& source, const View& target) {
    const Gpu::Scope scope(gpu_);
    FUNCOL_RETURN_IF_ERROR(gpu_.kernels().copy(source, target, stream_));
    return gpu_.cuda().check(gpu_.cuda().cuStreamSynchronize(stream_), "copying on a GPU");
  }

  Gpu& gpu_;
  CUstream stream_;
  int64_t capacity_;
  Ref<Memory> buffer_;
};

}  // namespace
}  // namespace nccl

absl::StatusOr<std::unique_ptr<CopyStream>> CopyStream::create(Device device, Stream after,
                                                               int64_t capacity) {
  FUNCOL_ASSIGN_OR_RETURN(nccl::Gpu * gpu, nccl::Gpu::get(device));
  const nccl::Gpu::Scope scope(*gpu);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, gpu->is_capturing(nccl::native(after)));
  if (capturing) return invalid("a graph cannot capture this call");
  FUNCOL_ASSIGN_OR_RETURN(const nccl::EventRef passed, gpu->record(nccl::native(after)));
  FUNCOL_ASSIGN_OR_RETURN(CUstream stream, gpu->take_stream());
  auto copies = std::make_unique<nccl::GpuCopyStream>(*gpu, stream, capacity);
  FUNCOL_RETURN_IF_ERROR(passed->block(stream));
  return copies;
}

}  // namespace funcol::detail
