#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/status.h"
#include "funcol/funcol.h"

namespace funcol::test {

// A framework's allocator that keeps its books.
class CountingAllocator final : public Allocator {
 public:
  absl::StatusOr<void*> allocate(int64_t bytes, Device device, Stream stream) override {
    if (exhausted) return absl::ResourceExhaustedError("the framework has no memory left");
    Block block{.bytes = bytes};
    void* data = nullptr;
    if (device.is_cpu()) {
      block.on_host.reset(new std::byte[bytes]);
      data = block.on_host.get();
    } else {
      FUNCOL_ASSIGN_OR_RETURN(block.on_gpu, Tensor::empty({bytes}, DType::kUInt8,
                                                          {.device = device, .stream = stream}));
      FUNCOL_ASSIGN_OR_RETURN(data, block.on_gpu.mutable_data());
    }
    const std::lock_guard lock(mutex_);
    blocks_[data] = std::move(block);
    return data;
  }

  // A block that comes back with the wrong size stays on the books.
  void deallocate(void* data, int64_t bytes, Device device, Stream stream) override {
    const std::lock_guard lock(mutex_);
    if (blocks_[data].bytes != bytes) return;
    if (!device.is_cpu()) blocks_[data].on_gpu.use_on(stream);
    blocks_.erase(data);
  }

  bool holds(const void* data) const {
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(data);
    if (block == blocks_.begin()) return false;
    --block;
    return data < static_cast<const char*>(block->first) + block->second.bytes;
  }

  bool all_returned() const {
    const std::lock_guard lock(mutex_);
    return blocks_.empty();
  }

  std::atomic<bool> exhausted = false;

 private:
  struct Block {
    int64_t bytes = 0;
    std::unique_ptr<std::byte[]> on_host = {};
    Tensor on_gpu = {};
  };

  mutable std::mutex mutex_;
  std::map<const void*, Block> blocks_;
};

}  // namespace funcol::test
