#include "base/small_blocks.h"

#include <utility>

namespace funcol::detail {
namespace {

// AddressSanitizer can only find a use after free in a block that was freed.
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kShelfBytes = 0;
#else
constexpr size_t kShelfBytes = 32 << 10;
#endif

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
  if (std::exchange(has_keeper, true)) return;
  thread_local const Keeper keeper;
}

}  // namespace funcol::detail
