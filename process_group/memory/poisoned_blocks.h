#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "base/fork.h"

namespace funcol::detail {

// Marks the shared blocks that this process has let go of, so that AddressSanitizer reports a span
// that outlives its tensor. Call it only `under_asan()`, from any thread.
class PoisonedBlocks {
 public:
  static PoisonedBlocks& instance() { return process_local<PoisonedBlocks>(); }

  // Clears the marks of every block that overlaps a range which is about to be used or unmapped.
  void unpoison(const std::byte* start, uint64_t bytes);

  // The second comes before the hold is dropped, and marks the block if that was this process's
  // last. `sole` says that no other process holds it.
  void add_hold(const std::byte* data, uint64_t bytes);
  void drop_hold(const std::byte* data, uint64_t bytes, bool sole);

  // A transfer reads other ranks' blocks without holding them, so none is marked meanwhile.
  void begin_transfer();
  void end_transfer();

 private:
  void unpoison_locked(const std::byte* start, uint64_t bytes);

  std::mutex mutex_;
  std::map<const std::byte*, int> holds_;
  // The length of each marked range. They do not overlap.
  std::map<const std::byte*, uint64_t> poisoned_;
  int transfers_ = 0;
};

}  // namespace funcol::detail
