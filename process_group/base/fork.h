#pragma once

#include <atomic>

namespace funcol::detail {

// Tells an object that it was inherited through fork. Its threads are gone then, its locks may be
// held for ever, and its shared memory is still the parent's, so the child must leave it alone.
class ForkGuard {
 public:
  ForkGuard();

  bool inherited() const { return born_in_ != generation_.load(std::memory_order_relaxed); }

 private:
  // Changes only in a new child, which has one thread, so it needs no ordering.
  static inline std::atomic<unsigned> generation_{0};

  unsigned born_in_;
};

}  // namespace funcol::detail
