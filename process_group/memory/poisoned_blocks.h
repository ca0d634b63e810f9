#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>

#include "base/asan.h"
#include "base/fork.h"

namespace funcol::detail {

// Poisons the shared blocks that this process has released, so that AddressSanitizer reports a span
// that outlives its tensor. Use only when `under_asan()`. Thread-safe.
class PoisonedBlocks {
 public:
  static PoisonedBlocks& instance() { return process_local<PoisonedBlocks>(); }

  // Unpoisons every block that overlaps a range which is about to be used or unmapped.
  void unpoison(const std::byte* start, uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    unpoison_locked(start, bytes);
  }

  void add_hold(const std::byte* data, uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    ++holds_[data];
    unpoison_locked(data, bytes);
  }

  // Call before the hold is dropped. Poisons the block if the hold was this process's last. `sole`
  // means that no other process holds the block.
  void drop_hold(const std::byte* data, uint64_t bytes, bool sole) {
    const std::lock_guard lock(mutex_);
    if (--holds_[data] > 0) return;
    holds_.erase(data);
    if (!sole && transfers_ > 0) return;
    poisoned_[data] = bytes;
    __asan_poison_memory_region(data, bytes);
  }

  // A transfer reads other ranks' blocks without holding them, so during a transfer no block that
  // another process holds is poisoned.
  void begin_transfer() { ++transfers_; }
  void end_transfer() { --transfers_; }

 private:
  void unpoison_locked(const std::byte* start, uint64_t bytes) {
    auto range = poisoned_.lower_bound(start);
    if (range != poisoned_.begin() && std::prev(range)->first + std::prev(range)->second > start) {
      --range;
    }
    for (; range != poisoned_.end() && range->first < start + bytes;
         range = poisoned_.erase(range)) {
      __asan_unpoison_memory_region(range->first, range->second);
    }
  }

  std::mutex mutex_;
  std::map<const std::byte*, int> holds_;
  // The length of each poisoned range. Ranges do not overlap.
  std::map<const std::byte*, uint64_t> poisoned_;
  // A transfer unpoisons a block under the mutex, so a later drop_hold sees the transfer counted.
  std::atomic<int> transfers_{0};
};

}  // namespace funcol::detail
