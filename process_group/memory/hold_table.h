#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "memory/heap_file.h"

namespace funcol::detail {

// Records one Hold of a process on a block of any heap. The record is filled after the hold is
// counted and emptied before the hold is dropped, so a death in between leaks the block rather than
// freeing it twice.
struct HoldRecord {
  // The value of `forks_before` for a block that no forked child can read.
  static constexpr int64_t kNotInherited = -1;

  // The block's offset, or 0 if the record is empty; stored last. Loads are relaxed, since readers
  // act only once the kernel has reported the writer dead.
  std::atomic<uint64_t> offset;
  std::atomic<uint64_t> heap_id;
  // How many times the process had forked when it took the hold. Later children can read the block.
  std::atomic<int64_t> forks_before;
};

// The records of all of this process's holds. The table lies in the process's shared heap, so that
// survivors can drop the holds after the process dies. Not thread-safe.
class HoldTable {
 public:
  static constexpr uint64_t kChunkBytes = 64 << 10;

  // Visits the filled records in any process's heap. Returns false if a chunk cannot be mapped.
  static bool for_each(HeapFile& file, absl::FunctionRef<void(HoldRecord&)> visit);

  bool full() const { return spare_.empty(); }
  // Permanently adds the `kChunkBytes` of zeros at `offset` in this process's heap.
  void grow(HeapFile& own, uint64_t offset);

  // The table must not be full.
  HoldRecord* add(const HeapFile& file, uint64_t offset, int64_t forks_before);
  void remove(HoldRecord* record);

 private:
  struct Chunk {
    uint64_t next;
    std::array<HoldRecord, kChunkBytes / sizeof(HoldRecord) - 1> records;
  };

  std::vector<HoldRecord*> spare_;
  size_t capacity_ = 0;
};

}  // namespace funcol::detail
