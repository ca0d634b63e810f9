#include "shm/segment.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <string>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// A new segment is made outside the mutex, since a rank that is paused in there holds up the
// others.
absl::StatusOr<Segment> Segment::join(const Host& host, uint64_t key, int size) {
  if (size == 1) return create(key, size);
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, find_or_list(host, key, size, {}));
  if (!memory) {
    FUNCOL_ASSIGN_OR_RETURN(const Segment offered, create(key, size));
    FUNCOL_ASSIGN_OR_RETURN(memory, find_or_list(host, key, size, offered.memory_));
  }
  return Segment(std::move(memory), size);
}

// The directory has a bare hold on each segment in it. Each change to it is a single store, so a
// rank that dies under the mutex leaves it whole.
absl::StatusOr<Ref<Memory>> Segment::find_or_list(const Host& host, uint64_t key, int size,
                                                  const Ref<Memory>& offered) {
  Directory& directory = host.directory();
  FUNCOL_RETURN_IF_ERROR(directory.mutex.lock(host.timeout(), host.world_rank()));
  const std::lock_guard lock(directory.mutex, std::adopt_lock);

  Address* link = &directory.buckets[key % directory.buckets.size()];
  while (*link != kNoAddress) {
    FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, host.hold(*link));
    Header& header = header_of(*memory);
    if (header.key == key) {
      if (++header.joined == size) {
        *link = header.next;
        SharedBlock::from(memory.get())->drop_bare_hold();
      }
      return memory;
    }
    link = &header.next;
  }
  if (offered) {
    SharedBlock::from(offered.get())->add_bare_hold();
    std::atomic_ref(*link).store(host.address_of(offered.get()), std::memory_order_release);
  }
  return offered;
}

void Segment::forget_unjoined(const Host& host) {
  Directory& directory = host.directory();
  if (!directory.mutex.lock(host.timeout(), host.world_rank()).ok()) return;
  const std::lock_guard lock(directory.mutex, std::adopt_lock);
  for (Address& first : directory.buckets) {
    while (first != kNoAddress) {
      const absl::StatusOr<Ref<Memory>> memory = host.hold(first);
      if (!memory.ok()) return;
      first = header_of(**memory).next;
      SharedBlock::from(memory->get())->drop_bare_hold();
    }
  }
}

bool Segment::announce_failure(const absl::Status& cause) const {
  Header& shared = header();
  Failure none = Failure::kNone;
  if (!shared.failure.compare_exchange_strong(none, Failure::kBeingWritten)) return false;
  shared.code = cause.code();
  shared.length = cause.message().copy(shared.message.data(), shared.message.size());
  shared.failure.store(Failure::kWritten);
  return true;
}

absl::Status Segment::announced_failure() const {
  return {header().code, std::string(header().message.data(), header().length)};
}

// Room for a useful chunk for each rank. Pages that no call touches take no memory.
int64_t Segment::capacity_for(int size) { return std::max(kSlotBytes, size * 4 * kKiB); }

// Off a multiple of the page size, so that the slots' flags fall in different cache sets.
int64_t Segment::slot_stride_for(int size) { return capacity_for(size) + 6 * kCacheLine; }

int64_t Segment::slots_offset_for(int size) {
  return round_up<int64_t>(sizeof(Header) + size * sizeof(Member), 2 * kCacheLine);
}

absl::StatusOr<Segment> Segment::create(uint64_t key, int size) {
  FUNCOL_ASSIGN_OR_RETURN(
      Ref<Memory> memory,
      SharedHeap::instance().allocate(slots_offset_for(size) + slot_stride_for(size) * 2 * size));
  (new (memory->data()) Header)->key = key;
  Segment segment(std::move(memory), size);
  for (int rank = 0; rank < size; ++rank) {
    new (&segment.member(rank)) Member;
    new (&segment.slot(rank, 0)) Slot;
    new (&segment.slot(rank, 1)) Slot;
  }
  return segment;
}

Segment::Segment(Ref<Memory> memory, int size)
    : memory_(std::move(memory)),
      size_(size),
      slots_(memory_->data() + slots_offset_for(size)),
      slot_stride_(slot_stride_for(size)) {}

}  // namespace funcol::detail::shm
