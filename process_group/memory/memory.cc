#include "memory/memory.h"

#include <exception>
#include <new>
#include <utility>

#include "base/small_blocks.h"
#include "base/status.h"
#include "memory/device_memory.h"
#include "memory/shared_heap.h"

namespace funcol::detail {
namespace {

// One block holds this object and its bytes.
class SmallMemory final : public Memory {
 public:
  SmallMemory(std::byte* data, size_t extent) : Memory(Kind::kPrivate, data), extent_(extent) {}

 private:
  void destroy() override {
    const size_t extent = extent_;
    this->~SmallMemory();
    SmallBlocks::deallocate(this, extent);
  }

  size_t extent_;
};

class FrameworkMemory final : public Memory {
 public:
  FrameworkMemory(void* data, int64_t bytes, Stream stream, std::shared_ptr<Allocator> allocator)
      : Memory(Kind::kPrivate, static_cast<std::byte*>(data)),
        bytes_(bytes),
        stream_(stream),
        allocator_(std::move(allocator)) {}
  ~FrameworkMemory() override { allocator_->deallocate(data(), bytes_, Device::cpu(), stream_); }

  std::shared_ptr<Allocator> allocator() const override { return allocator_; }

 private:
  int64_t bytes_;
  Stream stream_;
  std::shared_ptr<Allocator> allocator_;
};

class BorrowedMemory final : public Memory {
 public:
  BorrowedMemory(const void* data, std::function<void()> deleter)
      : Memory(Kind::kBorrowed, static_cast<std::byte*>(const_cast<void*>(data))),
        deleter_(std::move(deleter)) {}
  ~BorrowedMemory() override {
    if (deleter_) deleter_();
  }

 private:
  std::function<void()> deleter_;
};

}  // namespace

absl::StatusOr<void*> allocate_from(Allocator& allocator, int64_t bytes, Device device,
                                    Stream stream) {
  absl::StatusOr<void*> data;
  try {
    data = allocator.allocate(bytes, device, stream);
  } catch (const std::exception& error) {
    data = absl::ResourceExhaustedError(error.what());
  } catch (...) {
    data = absl::ResourceExhaustedError("it threw");
  }
  if (data.ok() && *data == nullptr) data = absl::ResourceExhaustedError("it returned null");
  if (!data.ok()) {
    return with_context(data.status(), text("the allocator gave no ", bytes, " bytes on ", device));
  }
  return data;
}

absl::StatusOr<Ref<Memory>> allocate_memory(int64_t bytes, Device device, Stream stream,
                                            const std::shared_ptr<Allocator>& allocator) {
  if (bytes == 0) return allocate_private(0);
  const bool theirs = allocator != nullptr && allocator->serves(device);
  if (!device.is_cpu())
    return allocate_on_device(bytes, device, stream, theirs ? allocator : nullptr);
  if (theirs) {
    FUNCOL_ASSIGN_OR_RETURN(void* data, allocate_from(*allocator, bytes, device, stream));
    return Ref<Memory>::adopt(new FrameworkMemory(data, bytes, stream, allocator));
  }
  if (bytes > kLargestPrivateBytes) return SharedHeap::instance().allocate(bytes);
  try {
    return allocate_private(bytes);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

Ref<Memory> allocate_private(int64_t bytes) {
  constexpr size_t kAlignment = 64;
  const size_t extent = sizeof(SmallMemory) + kAlignment + bytes;
  auto* place = static_cast<std::byte*>(SmallBlocks::allocate(extent));
  std::byte* data = place + sizeof(SmallMemory);
  data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
  return Ref<Memory>::adopt(new (place) SmallMemory(data, extent));
}

Ref<Memory> borrow_memory(const void* data, std::function<void()> deleter) {
  return Ref<Memory>::adopt(new BorrowedMemory(data, std::move(deleter)));
}

}  // namespace funcol::detail
