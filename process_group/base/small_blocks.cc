#include "base/small_blocks.h"

#include <atomic>
#include <utility>

#include "base/asan.h"
#include "base/prefetch.h"

namespace funcol::detail {
namespace {

constexpr size_t kFreeListBytes = 32 << 10;

// The full lists of one size that no thread has. Takes no lock, so that a forked child can use it.
class Depot {
 public:
  // Returns false if there is no room.
  bool put(void* list) {
    if (count_.load(std::memory_order_relaxed) >= std::ssize(slots_)) return false;
    for (std::atomic<void*>& slot : slots_) {
      void* held = slot.load(std::memory_order_relaxed);
      if (held == nullptr && slot.compare_exchange_strong(held, list, std::memory_order_release)) {
        count_.fetch_add(1, std::memory_order_relaxed);
        return true;
      }
    }
    return false;
  }

  void* take() {
    if (count_.load(std::memory_order_relaxed) <= 0) return nullptr;
    for (std::atomic<void*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (void* list = slot.exchange(nullptr, std::memory_order_acquire)) {
        count_.fetch_sub(1, std::memory_order_relaxed);
        return list;
      }
    }
    return nullptr;
  }

 private:
  // Release and acquire hand over a list's blocks.
  std::array<std::atomic<void*>, 64> slots_{};
  // Relaxed: it only saves searches.
  std::atomic<int> count_{0};
};

enum class CacheState : uint8_t { kUnused, kInUse, kGone };
constinit thread_local CacheState cache_state = CacheState::kUnused;

}  // namespace

// Enables a thread's free lists, and empties them when the thread exits.
class SmallBlocks::ThreadCache {
 public:
  static uint32_t capacity(size_t index) { return kFreeListBytes / ((index + 1) * kSizeStep); }
  static Depot& depot(size_t index) {
    static constinit std::array<Depot, kLargest / kSizeStep> depots;
    return depots[index];
  }
  // Returns whether this thread keeps free lists.
  static bool enable() {
    // AddressSanitizer can only find a use after free in a block that was freed.
    if (cache_state == CacheState::kUnused && !under_asan()) {
      thread_local const ThreadCache cache;
    }
    return cache_state == CacheState::kInUse;
  }

  ThreadCache() {
    cache_state = CacheState::kInUse;
    for (size_t index = 0; index < free_lists_.size(); ++index) {
      free_lists_[index].room = capacity(index);
    }
  }
  ~ThreadCache() {
    cache_state = CacheState::kGone;
    for (FreeList& list : free_lists_) {
      while (list.head != nullptr) ::operator delete(std::exchange(list.head, list.head->next));
      list.room = 0;
    }
  }
};

void* SmallBlocks::refill(size_t index) {
  const size_t bytes = (index + 1) * kSizeStep;
  void* full = ThreadCache::enable() ? ThreadCache::depot(index).take() : nullptr;
  if (full == nullptr) return ::operator new(bytes);
  free_lists_[index] = {static_cast<FreeBlock*>(full)->next, 1, true};
  return full;
}

void SmallBlocks::overflow(void* block, size_t index) {
  FreeList& list = free_lists_[index];
  if (!ThreadCache::enable()) return ::operator delete(block);
  if (list.room == 0) {
    if (!ThreadCache::depot(index).put(list.head)) return ::operator delete(block);
    list = {nullptr, ThreadCache::capacity(index), false};
  }
  --list.room;
  list.head = new (block) FreeBlock{list.head};
}

void SmallBlocks::prefetch_head(FreeList& list, size_t bytes) {
  list.from_depot = list.head != nullptr;
  if (list.from_depot) prefetch_to_write(list.head, bytes);
}

}  // namespace funcol::detail
