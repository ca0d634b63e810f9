#include "nccl/gpu_memory.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "memory/device_memory.h"
#include "nccl/dispatcher.h"
#include "runtime/callback_scope.h"
#include "runtime/device_queue.h"

namespace funcol::detail {
namespace nccl {

absl::StatusOr<Ref<Memory>> GpuMemory::allocate(Gpu& gpu, int64_t bytes, CUstream stream,
                                                StreamPoint follows, bool capturing,
                                                const std::shared_ptr<Allocator>& allocator) {
  std::shared_ptr<Allocation> allocation;
  if (allocator == nullptr) {
    FUNCOL_ASSIGN_OR_RETURN(allocation, gpu.cache().allocate(bytes, stream, follows, capturing));
  } else {
    const Device device = gpu.device();
    FUNCOL_ASSIGN_OR_RETURN(void* data, allocate_from(*allocator, bytes, device, Stream(stream)));
    allocation = gpu.cache().adopt(
        data, [=] { allocator->deallocate(data, bytes, device, Stream(stream)); });
  }
  return Ref<Memory>::adopt(new GpuMemory(gpu, Kind::kPrivate, std::move(allocation), allocator));
}

GpuMemory::GpuMemory(Gpu& gpu, Kind kind, std::shared_ptr<Allocation> allocation,
                     std::shared_ptr<Allocator> allocator)
    : Memory(kind, allocation->block.data),
      gpu_(gpu),
      allocation_(std::move(allocation)),
      allocator_(std::move(allocator)) {}

GpuMemory::~GpuMemory() {
  if (!gpu_.usable()) return;
  if (home_ != nullptr) {
    const Stream stream(home_->stream);
    const auto may_capture = [&] {
      const Gpu::Scope scope(gpu_);
      return gpu_.is_capturing(home_->stream).value_or(true);
    };
    // Borrowed memory goes back at a fence, and a graph keeps what is freed during its capture.
    const bool needs_fence = !is_result_ || allocation_->block.release || may_capture();
    if (gpu_.cache().leave(std::move(home_), needs_fence ? nullptr : &allocation_->block)) {
      streams_.erase(std::ranges::find(streams_, stream));
    }
  }
  if (!streams_.empty()) {
    const Gpu::Scope scope(gpu_);
    for (const Stream stream : streams_) fence(native(stream));
  }
  const bool gives_back = allocation_->block.release && allocation_.use_count() == 1;
  allocation_.reset();
  if (gives_back) gpu_.cache().sweep();
}

void GpuMemory::fence(CUstream stream) {
  const absl::StatusOr<bool> capturing = gpu_.is_capturing(stream);
  if (!capturing.ok() && stream == nullptr) {
    allocation_->block.needs_default_fence = true;
    return;
  }
  if (capturing.value_or(false)) {
    if (gpu_.keep_with_graph(stream, allocation_).ok()) return;
  } else if (const absl::StatusOr<EventRef> passed = gpu_.record(stream); passed.ok()) {
    allocation_->block.fences.push_back(*passed);
    return;
  }
  gpu_.cache().keep_for_ever(allocation_);
}

void GpuMemory::note_launch(Stream stream, const EventRef& done) {
  stream = for_any_thread(stream);
  const std::lock_guard lock(mutex_);
  if (done) last_collective_ = done;
  if (std::ranges::find(streams_, stream) == streams_.end()) {
    streams_.insert(streams_.begin(), stream);
  }
}

void GpuMemory::use_as_operand(Stream stream, TaskOutcomes& found) {
  const std::lock_guard lock(mutex_);
  make_current(stream);
  join_home(stream);
  forget_successes();
  found.insert(found.end(), sources_.begin(), sources_.end());
}

void GpuMemory::use_as_result(Stream stream, TaskOutcomeRef source) {
  streams_.push_back(for_any_thread(stream));
  join_home(stream);
  sources_.push_back(std::move(source));
  is_result_ = true;
}

void GpuMemory::join_home(Stream stream) {
  if (home_ == nullptr && !is_per_thread(native(stream))) home_ = gpu_.cache().join(native(stream));
}

void GpuMemory::forget_successes() {
  sources_.erase(std::ranges::remove_if(sources_, &TaskOutcome::succeeded).begin(), sources_.end());
}

TaskOutcomes GpuMemory::sources() {
  if (gpu_.inherited()) return {};
  const std::lock_guard lock(mutex_);
  forget_successes();
  return sources_;
}

void GpuMemory::add_sources(absl::Span<const TaskOutcomeRef> added) {
  const std::lock_guard lock(mutex_);
  sources_.insert(sources_.end(), added.begin(), added.end());
  std::ranges::sort(sources_);
  sources_.erase(std::ranges::unique(sources_).begin(), sources_.end());
}

void GpuMemory::use_on(Stream stream) {
  const std::lock_guard lock(mutex_);
  make_current(stream);
}

void GpuMemory::make_current(Stream stream) {
  stream = for_any_thread(stream);
  if (!streams_.empty() && streams_.back() == stream) return;
  streams_.erase(std::remove(streams_.begin(), streams_.end(), stream), streams_.end());
  streams_.push_back(stream);
}

Stream GpuMemory::current_stream() const {
  const std::lock_guard lock(mutex_);
  return streams_.empty() ? Stream() : streams_.back();
}

absl::Status GpuMemory::hand_to(Stream stream) {
  use_on(stream);
  const Gpu::Scope scope(gpu_);
  // The caller must order work from before a capture ahead of the graph.
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, gpu_.is_capturing(native(stream)));
  if (capturing) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  if (last_collective_) FUNCOL_RETURN_IF_ERROR(last_collective_->block(native(stream)));
  for (const Stream other : streams_) {
    if (other == stream) continue;
    FUNCOL_ASSIGN_OR_RETURN(const EventRef passed, gpu_.record(native(other)));
    FUNCOL_RETURN_IF_ERROR(passed->block(native(stream)));
  }
  return absl::OkStatus();
}

namespace {

absl::Status not_on_a_gpu() {
  return invalid("the memory is not on a GPU that this process can use");
}

// Calls `work(gpu, stream)` on the memory's current stream, and records that stream as a user.
template <class Work>
absl::Status on_current_stream(Memory* memory, Work work) {
  GpuMemory* storage = GpuMemory::from(memory);
  if (storage == nullptr) return not_on_a_gpu();
  const Stream stream = storage->current_stream();
  storage->use_on(stream);
  Gpu& gpu = storage->gpu();
  const Gpu::Scope scope(gpu);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, gpu.is_capturing(native(stream)));
  if (capturing) FUNCOL_RETURN_IF_ERROR(gpu.keep_with_graph(native(stream), storage->allocation()));
  return work(gpu, native(stream));
}

absl::Status finish_copy(const CudaApi& cuda, CUresult started, CUstream stream) {
  return cuda.check(started == CUDA_SUCCESS ? cuda.cuStreamSynchronize(stream) : started,
                    "copying between the host and a GPU");
}

// A kernel can finish with garbage before the ranks have compared their calls, so the host reads
// `storage` only after that check. A continuation cannot wait, since it may be blocking the check.
void await_sources(GpuMemory& storage) {
  if (CallbackScope::active()) return;
  for (const TaskOutcomeRef& source : storage.sources()) {
    while (!source->settled() && storage.gpu().usable()) {
      if (const std::shared_ptr<Dispatcher> owner = source->dispatcher.lock()) owner->poll();
      if (!source->settled()) absl::SleepFor(absl::Microseconds(50));
    }
  }
}

}  // namespace
}  // namespace nccl

using nccl::address;
using nccl::Gpu;

absl::StatusOr<Ref<Memory>> allocate_on_device(int64_t bytes, Device device, Stream stream,
                                               const std::shared_ptr<Allocator>& allocator) {
  FUNCOL_ASSIGN_OR_RETURN(Gpu * gpu, Gpu::get(device));
  gpu->cache().sweep();
  const Gpu::Scope scope(*gpu);
  CUstream user = nccl::native(stream);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, gpu->is_capturing(user));
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, nccl::GpuMemory::allocate(*gpu, bytes, user, {user},
                                                                        capturing, allocator));
  memory->use_on(stream);
  if (capturing) {
    FUNCOL_RETURN_IF_ERROR(
        gpu->keep_with_graph(user, nccl::GpuMemory::from(memory.get())->allocation()));
  }
  return memory;
}

Ref<Memory> borrow_on_device(const void* data, Device device, std::function<void()> deleter) {
  const absl::StatusOr<Gpu*> gpu = Gpu::get(device);
  // The error is reported by the first call that touches the memory.
  if (!gpu.ok()) return borrow_memory(data, std::move(deleter));
  return Ref<Memory>::adopt(new nccl::GpuMemory(
      **gpu, Memory::Kind::kBorrowed, (*gpu)->cache().adopt(data, std::move(deleter)), nullptr));
}

absl::Status hand_to_stream(Memory& memory, Stream stream) {
  nccl::GpuMemory* storage = nccl::GpuMemory::from(&memory);
  return storage == nullptr ? nccl::not_on_a_gpu() : storage->hand_to(stream);
}

absl::Status error_in(Memory& memory) {
  nccl::GpuMemory* storage = nccl::GpuMemory::from(&memory);
  if (storage == nullptr) return absl::OkStatus();
  for (const nccl::TaskOutcomeRef& source : storage->sources())
    FUNCOL_RETURN_IF_ERROR(source->error());
  return absl::OkStatus();
}

void note_derived(Memory& source, Memory& target) {
  nccl::GpuMemory* from = nccl::GpuMemory::from(&source);
  nccl::GpuMemory* to = nccl::GpuMemory::from(&target);
  if (from != nullptr && to != nullptr) to->add_sources(from->sources());
}

absl::StatusOr<bool> is_capturing(Device device, Stream stream) {
  FUNCOL_ASSIGN_OR_RETURN(const Gpu* gpu, Gpu::get(device));
  const Gpu::Scope scope(*gpu);
  return gpu->is_capturing(nccl::native(stream));
}

absl::Status copy_on_device(const View& source, const View& target, Stream stream) {
  nccl::GpuMemory* from = nccl::GpuMemory::from(source.memory);
  nccl::GpuMemory* to = nccl::GpuMemory::from(target.memory);
  if (from == nullptr || to == nullptr) return nccl::not_on_a_gpu();
  Gpu& gpu = to->gpu();
  const Gpu::Scope scope(gpu);
  CUstream user = nccl::native(stream);
  FUNCOL_ASSIGN_OR_RETURN(const bool capturing, gpu.is_capturing(user));
  if (capturing) {
    FUNCOL_RETURN_IF_ERROR(gpu.keep_with_graph(user, from->allocation()));
    FUNCOL_RETURN_IF_ERROR(gpu.keep_with_graph(user, to->allocation()));
  } else if (const Stream producer = from->current_stream(); producer != stream) {
    FUNCOL_ASSIGN_OR_RETURN(const nccl::EventRef produced, gpu.record(nccl::native(producer)));
    FUNCOL_RETURN_IF_ERROR(produced->block(user));
  }
  from->use_on(stream);
  FUNCOL_RETURN_IF_ERROR(to->hand_to(stream));
  note_derived(*from, *to);
  return gpu.kernels().copy(source, target, user);
}

absl::Status keep_if_capturing(Memory& memory) {
  return nccl::on_current_stream(&memory, [](const Gpu&, CUstream) { return absl::OkStatus(); });
}

absl::Status zero_on_device(Memory& target, int64_t bytes) {
  return nccl::on_current_stream(&target, [&](const Gpu& gpu, CUstream stream) {
    return gpu.cuda().check(gpu.cuda().cuMemsetD8Async(address(target.data()), 0, bytes, stream),
                            "zeroing a tensor");
  });
}

absl::Status pack_on_device(const View& source, Memory& target, int64_t offset) {
  return nccl::on_current_stream(source.memory, [&](const Gpu& gpu, CUstream stream) {
    note_derived(*source.memory, target);
    return gpu.kernels().copy(source, View::contiguous(target.data() + offset, source.bytes),
                              stream);
  });
}

absl::Status copy_to_device(const std::byte* source, Memory& target, int64_t bytes) {
  return nccl::on_current_stream(&target, [&](const Gpu& gpu, CUstream stream) {
    const CUresult started =
        gpu.cuda().cuMemcpyHtoDAsync(address(target.data()), source, bytes, stream);
    return nccl::finish_copy(gpu.cuda(), started, stream);
  });
}

absl::Status copy_to_host(const View& source, std::byte* target) {
  FUNCOL_RETURN_IF_ERROR(
      nccl::on_current_stream(source.memory, [&](const Gpu& gpu, CUstream stream) {
        const CUresult started = gpu.cuda().cuMemcpyDtoHAsync(
            target, address(source.base) + source.offset, source.bytes, stream);
        return nccl::finish_copy(gpu.cuda(), started, stream);
      }));
  nccl::await_sources(*nccl::GpuMemory::from(source.memory));
  return collect_error_in(*source.memory);
}

}  // namespace funcol::detail
