#include "base/small_blocks.h"

#include <utility>

#include "base/asan.h"

namespace funcol::detail {
namespace {

constexpr size_t kShelfBytes = 32 << 10;

constinit thread_local bool has_keeper = false;

}  // namespace

class SmallBlocks::Keeper {
 public:
  Keeper() {
    for (size_t index = 0; index < shelves_.size(); ++index) {
      shelves_[index].room = kShelfBytes / ((index + 1) * kGrain);
    }
  }
  ~Keeper() {
    for (Shelf& shelf : shelves_) {
      while (shelf.top != nullptr) ::operator delete(std::exchange(shelf.top, shelf.top->next));
      shelf.room = 0;
    }
  }
};

void SmallBlocks::overflow(void* block) {
  ::operator delete(block);
  // AddressSanitizer can only find a use after free in a block that was freed.
  if (under_asan() || std::exchange(has_keeper, true)) return;
  thread_local const Keeper keeper;
}

}  // namespace funcol::detail
