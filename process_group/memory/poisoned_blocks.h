#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

#include "base/fork.h"

namespace funcol::detail {

// Poisons the shared blocks that this process has released, so that AddressSanitizer reports a span
// that outlives its tensor. Use only when `under_asan()`. Thread-safe.
class PoisonedBlocks {
 public:
  static PoisonedBlocks& instance() { return process_local<PoisonedBlocks>(); }

  // Unpoisons every block that overlaps a range which is about to be used or unmapped.
  void unpoison(const std::byte* start, uint64_t bytes);

  // Call drop_hold before the hold is dropped: it poisons the block if the hold was this process's
  // last. `sole` means that no other process holds the block.
  void add_hold(const std::byte* data, uint64_t bytes);
  void drop_hold(const std::byte* data, uint64_t bytes, bool sole);

  // A transfer reads other ranks' blocks without holding them, so during a transfer no block that
  // another process holds is poisoned.
  void begin_transfer();
  void end_transfer();

 private:
  void unpoison_locked(const std::byte* start, uint64_t bytes);

  std::mutex mutex_;
  std::map<const std::byte*, int> holds_;
  // The length of each poisoned range. Ranges do not overlap.
  std::map<const std::byte*, uint64_t> poisoned_;
  int transfers_ = 0;
};

}  // namespace funcol::detail
