#include "base/small_blocks.h"

#include <utility>

#include "base/asan.h"

namespace funcol::detail {
namespace {

constexpr size_t kFreeListBytes = 32 << 10;

constinit thread_local bool has_thread_cache = false;

}  // namespace

// Enables a thread's free lists, and empties them when the thread exits.
class SmallBlocks::ThreadCache {
 public:
  ThreadCache() {
    for (size_t index = 0; index < free_lists_.size(); ++index) {
      free_lists_[index].room = kFreeListBytes / ((index + 1) * kSizeStep);
    }
  }
  ~ThreadCache() {
    for (FreeList& list : free_lists_) {
      while (list.head != nullptr) ::operator delete(std::exchange(list.head, list.head->next));
      list.room = 0;
    }
  }
};

void SmallBlocks::overflow(void* block) {
  ::operator delete(block);
  // AddressSanitizer can only find a use after free in a block that was freed.
  if (under_asan() || std::exchange(has_thread_cache, true)) return;
  thread_local const ThreadCache cache;
}

}  // namespace funcol::detail
