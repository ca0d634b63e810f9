// Per-thread free lists for small allocations, at a tenth of the cost of malloc and free. A block
// may be deallocated on any thread.
#pragma once

#include <array>
#include <cstddef>
#include <new>

namespace funcol::detail {

class SmallBlocks {
 public:
  // Throws std::bad_alloc, as operator new does.
  static void* allocate(size_t bytes) {
    if (bytes > kLargest) return ::operator new(bytes);
    FreeList& list = free_lists_[size_class(bytes)];
    FreeBlock* block = list.head;
    if (block == nullptr) return ::operator new((size_class(bytes) + 1) * kSizeStep);
    list.head = block->next;
    ++list.room;
    return block;
  }

  // `bytes` must be the size that was allocated.
  static void deallocate(void* block, size_t bytes) {
    if (bytes > kLargest) return ::operator delete(block);
    FreeList& list = free_lists_[size_class(bytes)];
    if (list.room == 0) return overflow(block);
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
    // How many more blocks the list may keep. 0 until the thread's first `deallocate`, and again
    // once the thread is exiting.
    size_t room;
  };
  class ThreadCache;

  static size_t size_class(size_t bytes) { return (bytes - 1) / kSizeStep; }
  static void overflow(void* block);

  static inline constinit thread_local std::array<FreeList, kLargest / kSizeStep> free_lists_{};
};

// A base for objects that are made and destroyed in every call.
struct InSmallBlock {
  static void* operator new(size_t bytes) { return SmallBlocks::allocate(bytes); }
  static void operator delete(void* block, size_t bytes) { SmallBlocks::deallocate(block, bytes); }
};

}  // namespace funcol::detail
