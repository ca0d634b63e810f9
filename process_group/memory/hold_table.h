#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <bit>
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
  // A multiple of every page size, so that the blocks after a chunk begin on a page.
  static constexpr uint64_t kChunkBytes = 64 << 10;

  // Visits the filled records in any process's heap. Returns false if a chunk cannot be mapped.
  static bool for_each(HeapFile& file, absl::FunctionRef<void(HoldRecord&)> visit) {
    for (uint64_t offset = file.header().hold_table.load(std::memory_order_acquire); offset != 0;) {
      const absl::StatusOr<std::byte*> start = file.address_of(offset, sizeof(Chunk));
      if (!start.ok()) return false;
      Chunk& chunk = *reinterpret_cast<Chunk*>(*start);
      for (HoldRecord& record : chunk.records) {
        // Records are first used in order, so the rest of the chunk is untouched.
        if (record.heap_id.load(std::memory_order_relaxed) == 0) break;
        if (record.offset.load(std::memory_order_relaxed) != 0) visit(record);
      }
      offset = chunk.next;
    }
    return true;
  }

  bool full() const { return spare_.empty(); }
  // Permanently adds the `kChunkBytes` of zeros at `offset` in this process's heap.
  void grow(HeapFile& own, uint64_t offset) {
    Chunk& chunk = *reinterpret_cast<Chunk*>(*own.address_of(offset, sizeof(Chunk)));
    // Room for every record, so that `remove` never allocates.
    capacity_ += chunk.records.size();
    spare_.reserve(std::bit_ceil(capacity_));
    for (size_t index = chunk.records.size(); index-- > 0;) spare_.push_back(&chunk.records[index]);
    std::atomic<uint64_t>& first = own.header().hold_table;
    chunk.next = first.load(std::memory_order_relaxed);
    first.store(offset, std::memory_order_release);
  }

  // The table must not be full.
  HoldRecord* add(const HeapFile& file, uint64_t offset, int64_t forks_before) {
    HoldRecord* record = spare_.back();
    spare_.pop_back();
    record->heap_id.store(file.id(), std::memory_order_relaxed);
    record->forks_before.store(forks_before, std::memory_order_relaxed);
    record->offset.store(offset, std::memory_order_release);
    return record;
  }

  void remove(HoldRecord* record) {
    record->offset.store(0, std::memory_order_relaxed);
    spare_.push_back(record);
  }

 private:
  struct Chunk {
    uint64_t next;
    std::array<HoldRecord, kChunkBytes / sizeof(HoldRecord) - 1> records;
  };

  std::vector<HoldRecord*> spare_;
  size_t capacity_ = 0;
};

}  // namespace funcol::detail
