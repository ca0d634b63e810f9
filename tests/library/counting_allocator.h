#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "funcol/process_group/allocator.h"

namespace funcol::test {

// A framework's allocator that keeps its books.
class CountingAllocator final : public Allocator {
 public:
  absl::StatusOr<void*> allocate(int64_t bytes, Device /*device*/, Stream /*stream*/) override {
    if (exhausted) return absl::ResourceExhaustedError("the framework has no memory left");
    void* data = operator new(bytes);
    const std::lock_guard lock(mutex_);
    blocks_[data] = bytes;
    return data;
  }

  // A block that comes back with the wrong size stays on the books.
  void deallocate(void* data, int64_t bytes, Device /*device*/, Stream /*stream*/) override {
    const std::lock_guard lock(mutex_);
    if (blocks_[data] != bytes) return;
    blocks_.erase(data);
    operator delete(data);
  }

  bool holds(const void* data) const {
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(data);
    if (block == blocks_.begin()) return false;
    --block;
    return data < static_cast<const char*>(block->first) + block->second;
  }

  bool all_returned() const {
    const std::lock_guard lock(mutex_);
    return blocks_.empty();
  }

  std::atomic<bool> exhausted = false;

 private:
  mutable std::mutex mutex_;
  std::map<const void*, int64_t> blocks_;
};

}  // namespace funcol::test
