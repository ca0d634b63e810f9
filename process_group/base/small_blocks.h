// Keeps each thread's latest small blocks for reuse, at a tenth of what malloc and free cost. A
// block may be given back on any thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>

namespace funcol::detail {

class SmallBlocks {
 public:
  // As operator new.
  static void* take(size_t bytes) {
    if (bytes > kLargest) return ::operator new(bytes);
    Shelf& shelf = shelves_[index_of(bytes)];
    Free* block = shelf.top;
    if (block == nullptr) return ::operator new((index_of(bytes) + 1) * kGrain);
    shelf.top = block->next;
    ++shelf.room;
    return block;
  }

  // With the same `bytes`.
  static void give(void* block, size_t bytes) {
    if (bytes > kLargest) return ::operator delete(block);
    Shelf& shelf = shelves_[index_of(bytes)];
    if (shelf.room == 0) return overflow(block);
    --shelf.room;
    shelf.top = new (block) Free{shelf.top};
  }

 private:
  static constexpr size_t kGrain = 64;
  static constexpr size_t kLargest = 40 * kGrain;

  struct Free {
    Free* next;
  };
  struct Shelf {
    Free* top;
    // 0 also before the thread's first `give`, and once the thread is ending.
    size_t room;
  };
  class Keeper;

  static size_t index_of(size_t bytes) { return (bytes - 1) / kGrain; }
  static void overflow(void* block);

  static inline constinit thread_local std::array<Shelf, kLargest / kGrain> shelves_{};
};

// A base for objects that are made and destroyed in every call.
struct InSmallBlock {
  static void* operator new(size_t bytes) { return SmallBlocks::take(bytes); }
  static void operator delete(void* block, size_t bytes) { SmallBlocks::give(block, bytes); }
};

}  // namespace funcol::detail
