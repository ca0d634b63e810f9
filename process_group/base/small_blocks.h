// Per-thread free lists for small allocations, at a tenth of the cost of malloc and free. A block
// may be deallocated on any thread. Full lists pass through a shared depot, so that a thread that
// only allocates gets back the blocks that another frees.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace funcol::detail {

class SmallBlocks {
 public:
  // Throws std::bad_alloc, as operator new does.
  static void* allocate(size_t bytes) {
    if (bytes > kLargest) return ::operator new(bytes);
    FreeList& list = free_lists_[size_class(bytes)];
    FreeBlock* block = list.head;
    if (block == nullptr) return refill(size_class(bytes));
    list.head = block->next;
    ++list.room;
    if (list.from_depot) [[unlikely]] {
      prefetch_head(list, bytes);
    }
    return block;
  }

  // `bytes` must be the size that was allocated.
  static void deallocate(void* block, size_t bytes) {
    if (bytes > kLargest) return ::operator delete(block);
    FreeList& list = free_lists_[size_class(bytes)];
    if (list.room == 0) return overflow(block, size_class(bytes));
    --list.room;
    list.head = new (block) FreeBlock{list.head};
  }

 private:
  static constexpr size_t kSizeStep = 64;
  static constexpr size_t kLargest = 40 * kSizeStep;

  struct FreeBlock {
    FreeBlock* next;
  };
  struct FreeList {
    FreeBlock* head;
    // How many more blocks the list may keep. 0 until the thread's first miss, and again once the
    // thread is exiting.
    uint32_t room;
    // The blocks were last used on another thread, and so are not in this core's cache.
    bool from_depot;
  };
  class ThreadCache;

  static size_t size_class(size_t bytes) { return (bytes - 1) / kSizeStep; }
  static void* refill(size_t index);
  static void overflow(void* block, size_t index);
  static void prefetch_head(FreeList& list, size_t bytes);

  static inline constinit thread_local std::array<FreeList, kLargest / kSizeStep> free_lists_{};
};

// A base for objects that are made and destroyed in every call.
struct InSmallBlock {
  static void* operator new(size_t bytes) { return SmallBlocks::allocate(bytes); }
  static void operator delete(void* block, size_t bytes) { SmallBlocks::deallocate(block, bytes); }
};

template <class T>
struct SmallBlockAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  SmallBlockAllocator() = default;
  template <class Other>
  SmallBlockAllocator(const SmallBlockAllocator<Other>& /*other*/) {}
  friend bool operator==(const SmallBlockAllocator&, const SmallBlockAllocator&) = default;

  T* allocate(size_t count) { return static_cast<T*>(SmallBlocks::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { SmallBlocks::deallocate(block, count * sizeof(T)); }
};

// As std::make_shared, in a small block.
template <class T, class... Arguments>
std::shared_ptr<T> make_small_shared(Arguments&&... arguments) {
  return std::allocate_shared<T>(SmallBlockAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace funcol::detail
