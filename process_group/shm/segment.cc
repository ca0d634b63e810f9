#include "shm/segment.h"

#include <new>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "memory/shared_heap.h"
#include "shm/tuning.h"

namespace funcol::detail::shm {

absl::StatusOr<Segment> Segment::join(const Host& host, uint64_t key, uint64_t parent, int size) {
  if (size == 1) return create(key, parent, size);
  Ref<Memory> found;
  const auto join_if_same = [&](Address address, std::byte* bytes) -> absl::StatusOr<bool> {
    Header& header = *reinterpret_cast<Header*>(bytes);
    if (found || header.key != key || header.joined.load() == size) return false;
    FUNCOL_ASSIGN_OR_RETURN(found, host.hold(address));
    return header.joined.fetch_add(1) + 1 == size;
  };
  auto& buckets = host.directory().buckets;
  const SegmentTable table(host);
  while (true) {
    const absl::StatusOr<SegmentTable::Link*> last =
        table.scan(buckets[key % buckets.size()], join_if_same);
    if (found) return Segment(std::move(found), size);
    FUNCOL_RETURN_IF_ERROR(last.status());
    FUNCOL_ASSIGN_OR_RETURN(Segment made, create(key, parent, size));
    if (table.append(**last, *made.memory_)) return made;
  }
}

void Segment::forget_unjoined(const Host& host, std::optional<uint64_t> parent) {
  std::vector parents{parent};
  const auto is_child = [&](Address /*address*/, std::byte* bytes) -> absl::StatusOr<bool> {
    const Header& header = *reinterpret_cast<Header*>(bytes);
    if (parent && header.parent != *parent) return false;
    // A member that is still there frees the segment's children when it leaves.
    if (parent && header.left.load() == header.joined.load()) parents.emplace_back(header.key);
    return true;
  };
  const SegmentTable table(host);
  while (!parents.empty()) {
    parent = parents.back();
    parents.pop_back();
    for (SegmentTable::Link& bucket : host.directory().buckets) {
      if (!table.scan(bucket, is_child).ok()) return;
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
