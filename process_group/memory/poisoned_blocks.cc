#include "memory/poisoned_blocks.h"

#include <iterator>

#include "base/asan.h"

namespace funcol::detail {

void PoisonedBlocks::unpoison(const std::byte* start, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  unpoison_locked(start, bytes);
}

void PoisonedBlocks::add_hold(const std::byte* data, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  ++holds_[data];
  unpoison_locked(data, bytes);
}

void PoisonedBlocks::drop_hold(const std::byte* data, uint64_t bytes, bool sole) {
  const std::lock_guard lock(mutex_);
  if (--holds_[data] > 0) return;
  holds_.erase(data);
  if (!sole && transfers_ > 0) return;
  poisoned_[data] = bytes;
  __asan_poison_memory_region(data, bytes);
}

void PoisonedBlocks::begin_transfer() {
  const std::lock_guard lock(mutex_);
  ++transfers_;
}

void PoisonedBlocks::end_transfer() {
  const std::lock_guard lock(mutex_);
  --transfers_;
}

void PoisonedBlocks::unpoison_locked(const std::byte* start, uint64_t bytes) {
  auto range = poisoned_.lower_bound(start);
  if (range != poisoned_.begin() && std::prev(range)->first + std::prev(range)->second > start) {
    --range;
  }
  for (; range != poisoned_.end() && range->first < start + bytes; range = poisoned_.erase(range)) {
    __asan_unpoison_memory_region(range->first, range->second);
  }
}

}  // namespace funcol::detail
