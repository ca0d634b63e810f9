#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "memory/heap_file.h"

namespace funcol::detail {

// One hold that a process has on a block of any heap. It is filled after the hold is counted and
// emptied before the hold is dropped, so a death in between leaks a block and never frees one
// twice.
struct HoldRecord {
  // For a block that no forked child can read.
  static constexpr int64_t kNotInherited = -1;

  // 0 if the record is empty, and stored last. Readers are relaxed: they act only once the
  // kernel has told them that the writer is dead.
  std::atomic<uint64_t> offset;
  std::atomic<uint64_t> heap_id;
  // How many times the process had forked when it took the hold. Later children can read the block.
  std::atomic<int64_t> forks_before;
};

// The records of all of this process's holds. They lie in its own heap, so that other processes can
// drop those holds once it has died. One thread at a time.
class HoldTable {
 public:
  static constexpr uint64_t kChunkBytes = 64 << 10;

  // Visits the filled records in any process's heap. False if some could not be mapped.
  static bool for_each(HeapFile& file, absl::FunctionRef<void(HoldRecord&)> visit);

  bool full() const { return spare_.empty(); }
  // Takes `kChunkBytes` of zeros in this process's heap, for good.
  void grow(HeapFile& own, uint64_t offset);

  // Not when it is full.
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
