#include "shm/segment_table.h"

#include <utility>

#include "base/status.h"
#include "memory/shared_block.h"

namespace funcol::detail::shm {
namespace {

// Blocks are aligned, so no address has this bit.
constexpr Address kRemoved = 1;

}  // namespace

SegmentTable::SegmentTable(const Host& host) : host_(host) {
  host_.page(host_.rank()).threads_in_table.fetch_add(1);
}

// The last thread to leave frees what all have retired.
SegmentTable::~SegmentTable() {
  host_.page(host_.rank()).threads_in_table.fetch_sub(1);
  while (host_.directory().retired.load() != kNoAddress && !is_in_use()) {
    if (!free_retired().ok()) return;
  }
}

absl::StatusOr<SegmentTable::Link*> SegmentTable::scan(Link& bucket, Visit visit) const {
  for (Link* link = &bucket;;) {
    Address address = link->load();
    if (address == kNoAddress) return link;
    if ((address & kRemoved) != 0) {
      link = &bucket;
      continue;
    }
    FUNCOL_ASSIGN_OR_RETURN(std::byte* const bytes, host_.data_at(address));
    Entry& entry = *reinterpret_cast<Entry*>(bytes);
    if (const Address next = entry.next.load(); (next & kRemoved) != 0) {
      // Any thread finishes a removal, since the thread that began it may be paused.
      if (link->compare_exchange_strong(address, next & ~kRemoved)) retire(address, entry);
      continue;
    }
    FUNCOL_ASSIGN_OR_RETURN(const bool removes, visit(address, bytes));
    if (removes) {
      entry.next.fetch_or(kRemoved);
    } else {
      link = &entry.next;
    }
  }
}

bool SegmentTable::append(Link& last, const Memory& segment) const {
  const SharedBlock& block = *SharedBlock::from(&segment);
  block.add_bare_hold();
  Address none = kNoAddress;
  if (last.compare_exchange_strong(none, host_.address_of(&segment))) return true;
  block.drop_bare_hold();
  return false;
}

void SegmentTable::retire(Address address, Entry& entry) const {
  Link& retired = host_.directory().retired;
  Address first = retired.load();
  do {
    entry.next_retired = first;
  } while (!retired.compare_exchange_weak(first, address));
}

bool SegmentTable::is_in_use() const {
  for (int rank = 0; rank < host_.size(); ++rank) {
    RankPage& page = host_.page(rank);
    if (page.threads_in_table.load() > 0 && page.liveness.presence() != Presence::kDied)
      return true;
  }
  return false;
}

// A rank that dies here, or cannot map a heap, leaks the segments that it has taken.
absl::Status SegmentTable::free_retired() const {
  Address next = host_.directory().retired.exchange(kNoAddress);
  // Only a look after the exchange covers the segments that were retired just before it.
  const bool may_be_read = is_in_use();
  while (next != kNoAddress) {
    FUNCOL_ASSIGN_OR_RETURN(const Ref<Memory> segment, host_.hold(next));
    Entry& entry = *reinterpret_cast<Entry*>(segment->data());
    const Address address = std::exchange(next, entry.next_retired);
    if (may_be_read) {
      retire(address, entry);
    } else {
      SharedBlock::from(segment.get())->drop_bare_hold();
    }
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail::shm
