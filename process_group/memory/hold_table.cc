#include "memory/hold_table.h"

#include <bit>

namespace funcol::detail {

bool HoldTable::for_each(HeapFile& file, absl::FunctionRef<void(HoldRecord&)> visit) {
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

void HoldTable::grow(HeapFile& own, uint64_t offset) {
  Chunk& chunk = *reinterpret_cast<Chunk*>(*own.address_of(offset, sizeof(Chunk)));
  // Room for every record, so that `remove` never allocates.
  capacity_ += chunk.records.size();
  spare_.reserve(std::bit_ceil(capacity_));
  for (size_t index = chunk.records.size(); index-- > 0;) spare_.push_back(&chunk.records[index]);
  std::atomic<uint64_t>& first = own.header().hold_table;
  chunk.next = first.load(std::memory_order_relaxed);
  first.store(offset, std::memory_order_release);
}

HoldRecord* HoldTable::add(const HeapFile& file, uint64_t offset, int64_t forks_before) {
  HoldRecord* record = spare_.back();
  spare_.pop_back();
  record->heap_id.store(file.id(), std::memory_order_relaxed);
  record->forks_before.store(forks_before, std::memory_order_relaxed);
  record->offset.store(offset, std::memory_order_release);
  return record;
}

void HoldTable::remove(HoldRecord* record) {
  record->offset.store(0, std::memory_order_relaxed);
  spare_.push_back(record);
}

}  // namespace funcol::detail
