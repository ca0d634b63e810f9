#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memory>
#include <mutex>

#include "base/small_blocks.h"
#include "memory/memory.h"
#include "nccl/device_cache.h"
#include "nccl/task_outcome.h"

namespace funcol::detail::nccl {

// A tensor's storage on a GPU. Remembers the streams that use the storage, and records a fence on
// each when the last tensor is destroyed. Calls in flight never hold this object, so that happens
// on the user's thread, while the user's streams still exist. A result's HomeStream is fenced only
// on demand, by any thread, and never while it is capturing.
class GpuMemory final : public Memory, public InSmallBlock {
 public:
  // Null for any other kind of memory.
  static GpuMemory* from(Memory* memory) {
    return memory != nullptr && memory->on_device() ? static_cast<GpuMemory*>(memory) : nullptr;
  }
  // As DeviceCache::allocate, but from `allocator` if there is one.
  static absl::StatusOr<Ref<Memory>> allocate(Gpu& gpu, int64_t bytes, CUstream stream,
                                              StreamPoint follows, bool capturing,
                                              const std::shared_ptr<Allocator>& allocator);

  GpuMemory(Gpu& gpu, Kind kind, std::shared_ptr<Allocation> allocation,
            std::shared_ptr<Allocator> allocator);
  ~GpuMemory() override;

  Gpu& gpu() const { return gpu_; }
  const std::shared_ptr<Allocation>& allocation() const { return allocation_; }
  // A call that was given `stream` has been launched, and touches this storage until `done`, which
  // may be null. The stream becomes current only if the storage has no other stream.
  void note_launch(Stream stream, const EventRef& done);
  // As `use_on`, for a call that takes the storage. Appends its `sources` to `found`.
  void use_as_operand(Stream stream, TaskOutcomes& found);
  // For storage that was just made, for the result of a call that was given `stream`.
  void use_as_result(Stream stream, TaskOutcomeRef source);
  // The tasks that the contents come from, except tasks that are known to have succeeded.
  TaskOutcomes sources();
  void add_sources(absl::Span<const TaskOutcomeRef> added);
  // See hand_to_stream.
  absl::Status hand_to(Stream stream);

  bool on_device() const override { return true; }
  std::shared_ptr<Allocator> allocator() const override { return allocator_; }
  void use_on(Stream stream) override;
  Stream current_stream() const override;
  absl::Status prepare_to_write() override { return hand_to(current_stream()); }

 private:
  void fence(CUstream stream);
  // The next three functions need the mutex.
  void make_current(Stream stream);
  void join_home(Stream stream);
  void forget_successes();

  Gpu& gpu_;
  std::shared_ptr<Allocation> allocation_;
  std::shared_ptr<Allocator> allocator_;
  mutable std::mutex mutex_;
  // The current stream is last.
  absl::InlinedVector<Stream, 2> streams_;
  EventRef last_collective_;
  TaskOutcomes sources_;
  // The stream of the first call that took or made the storage.
  std::shared_ptr<HomeStream> home_;
  bool is_result_ = false;
};

}  // namespace funcol::detail::nccl
