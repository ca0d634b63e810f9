// Linked in place of the backend in a build without it.
#include <utility>

#include "memory/copy_stream.h"
#include "memory/device_memory.h"
#include "runtime/device_queue.h"

namespace funcol::detail {
namespace {

absl::Status absent() {
  return absl::FailedPreconditionError(
      "this build of funcol has no NCCL backend; build it where there is a CUDA toolkit");
}

}  // namespace

absl::StatusOr<Ref<Memory>> allocate_on_device(int64_t /*bytes*/, Device /*device*/,
                                               Stream /*stream*/,
                                               const std::shared_ptr<Allocator>& /*allocator*/) {
  return absent();
}

Ref<Memory> borrow_on_device(const void* data, Device /*device*/, std::function<void()> deleter) {
  return borrow_memory(data, std::move(deleter));
}

absl::Status hand_to_stream(Memory& /*memory*/, Stream /*stream*/) { return absent(); }

absl::StatusOr<bool> is_capturing(Device /*device*/, Stream /*stream*/) { return absent(); }

absl::Status copy_on_device(const View& /*source*/, const View& /*target*/, Stream /*stream*/) {
  return absent();
}

absl::Status keep_if_capturing(Memory& /*memory*/) { return absent(); }

absl::Status zero_on_device(Memory& /*target*/, int64_t /*bytes*/) { return absent(); }

absl::Status pack_on_device(const View& /*source*/, Memory& /*target*/, int64_t /*offset*/) {
  return absent();
}

absl::Status copy_to_device(const std::byte* /*source*/, Memory& /*target*/, int64_t /*bytes*/) {
  return absent();
}

absl::Status copy_to_host(const View& /*contiguous_source*/, std::byte* /*target*/) {
  return absent();
}

absl::StatusOr<std::unique_ptr<CopyStream>> CopyStream::create(Device /*device*/, Stream /*after*/,
                                                               int64_t /*capacity*/) {
  return absent();
}

absl::Status error_in(Memory& /*memory*/) { return absl::OkStatus(); }

void note_derived(Memory& /*source*/, Memory& /*target*/) {}

absl::StatusOr<int> count_devices() { return absent(); }

absl::StatusOr<std::shared_ptr<DeviceQueue>> start_device_queue(
    Device /*device*/, const std::shared_ptr<Engine>& /*engine*/,
    const std::shared_ptr<Allocator>& /*allocator*/) {
  return absent();
}

}  // namespace funcol::detail

namespace funcol {

absl::StatusOr<DeviceMemoryStats> device_memory_stats(Device /*device*/) {
  return detail::absent();
}

absl::Status set_device_cache_limit(Device /*device*/, int64_t /*bytes*/) {
  return detail::absent();
}

absl::Status release_device_cache(Device /*device*/) { return detail::absent(); }

}  // namespace funcol
