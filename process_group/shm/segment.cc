#include "shm/segment.h"

#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "memory/shared_block.h"
#include "memory/shared_heap.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

// The directory has a bare hold on each listed segment. Each change is a single store, so a rank
// that dies under the mutex leaves the directory whole.
absl::StatusOr<Segment> Segment::join(const Host& host, uint64_t key, uint64_t parent, int size) {
  if (size == 1) return create(key, parent, size);
  Directory& directory = host.directory();
  FUNCOL_RETURN_IF_ERROR(host.lock_directory());
  const std::lock_guard lock(directory.mutex, std::adopt_lock);

  Address* link = &directory.buckets[key % directory.buckets.size()];
  while (*link != kNoAddress) {
    FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory, host.hold(*link));
    Header& header = header_of(*memory);
    if (header.key == key) {
      if (++header.joined == size) unlist(*link, *memory);
      return Segment(std::move(memory), size);
    }
    link = &header.next;
  }
  FUNCOL_ASSIGN_OR_RETURN(Segment made, create(key, parent, size));
  SharedBlock::from(made.memory_.get())->add_bare_hold();
  std::atomic_ref(*link).store(host.address_of(made.memory_.get()), std::memory_order_release);
  return made;
}

void Segment::unlist(Address& link, const Memory& segment) {
  link = header_of(segment).next;
  SharedBlock::from(&segment)->drop_bare_hold();
}

void Segment::forget_unjoined(const Host& host, std::optional<uint64_t> parent) {
  Directory& directory = host.directory();
  if (!host.lock_directory().ok()) return;
  const std::lock_guard lock(directory.mutex, std::adopt_lock);
  for (std::vector parents{parent}; !parents.empty();) {
    parent = parents.back();
    parents.pop_back();
    for (Address& first : directory.buckets) {
      for (Address* link = &first; *link != kNoAddress;) {
        const absl::StatusOr<Ref<Memory>> memory = host.hold(*link);
        if (!memory.ok()) return;
        Header& header = header_of(**memory);
        if (parent && header.parent != *parent) {
          link = &header.next;
          continue;
        }
        // A member that is still there frees the segment's children when it leaves.
        if (parent && header.left.load() == header.joined) parents.emplace_back(header.key);
        unlist(*link, **memory);
      }
    }
  }
}

void Segment::leave(int rank) const {
  member(rank).left.store(true);
  header().left.fetch_add(1);
}

bool Segment::announce_failure(const absl::Status& cause) const {
  Header& shared = header();
  Failure none = Failure::kNone;
  if (!shared.failure.compare_exchange_strong(none, Failure::kBeingWritten)) return false;
  shared.error.assign(cause);
  shared.failure.store(Failure::kWritten);
  return true;
}

int64_t Segment::slots_offset_for(int size) {
  return round_up<int64_t>(sizeof(Header) + size * sizeof(Member), 2 * kCacheLine);
}

// Members and slots begin as zeros, so a new segment takes only its first page.
absl::StatusOr<Segment> Segment::create(uint64_t key, uint64_t parent, int size) {
  FUNCOL_ASSIGN_OR_RETURN(Ref<Memory> memory,
                          SharedHeap::instance().allocate_sparse(slots_offset_for(size) +
                                                                 slot_stride_for(size) * 2 * size));
  Header& header = *new (memory->data()) Header;
  header.key = key;
  header.parent = parent;
  return Segment(std::move(memory), size);
}

Segment::Segment(Ref<Memory> memory, int size)
    : memory_(std::move(memory)),
      size_(size),
      slots_(memory_->data() + slots_offset_for(size)),
      slot_stride_(slot_stride_for(size)) {}

}  // namespace funcol::detail::shm
