#include "memory/peer_heaps.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "memory/hold_table.h"
#include "memory/shared_heap.h"
#include "memory/sweeper.h"

namespace funcol::detail {
namespace {

bool owner_runs(const HeapFile& file) {
  return FileLock::is_held(file.descriptor(), HeapFile::kOwnerLock, 1);
}

// Whether a child that the heap's owner forked still runs, and can read the record's block.
bool child_may_read(const HeapFile& file, const HoldRecord& record) {
  const int64_t forks = record.forks_before.load(std::memory_order_relaxed);
  return forks != HoldRecord::kNotInherited &&
         FileLock::is_held(file.descriptor(), HeapFile::kFirstChildLock + forks, 0);
}

// Several survivors may try at once; whichever empties the record drops the hold.
void drop_recorded_hold(HoldRecord& record, HeapFile& heap) {
  const uint64_t offset = record.offset.exchange(0, std::memory_order_relaxed);
  if (offset == 0) return;
  const absl::StatusOr<BlockHeader*> block = heap.block_at(offset);
  if (block.ok()) heap.drop_hold(offset, *block);
}

}  // namespace

absl::StatusOr<std::shared_ptr<HeapFile>> PeerHeaps::open(FileDescriptor descriptor) {
  FUNCOL_ASSIGN_OR_RETURN(const uint64_t id, HeapFile::read_id(descriptor));
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<HeapFile> own, SharedHeap::instance().file());
  if (id == own->id()) return own;
  const std::lock_guard lock(mutex_);
  if (const auto known = peers_.find(id); known != peers_.end()) return known->second.file;
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<HeapFile> file,
                          HeapFile::open(std::move(descriptor), id));
  own_ = std::move(own);
  Peer& peer = peers_[id];
  peer.file = file;
  peer.reader_lock.emplace(file->descriptor(), HeapFile::kReaderLock);
  // If the owner is dead, survivors may have begun to drop its holds before the lock was taken.
  if (!owner_runs(*file)) file->close_to_readers();
  if (!std::exchange(has_task_, true)) Sweeper::instance().add([this] { return check_some(); });
  return file;
}

void PeerHeaps::check_all() {
  const std::lock_guard lock(mutex_);
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    peer = check(peer->second) ? peers_.erase(peer) : std::next(peer);
  }
}

bool PeerHeaps::empty() {
  const std::lock_guard lock(mutex_);
  return peers_.empty();
}

// Checks a few peers at a time, so that a host's idle cost is not quadratic in its ranks.
bool PeerHeaps::check_some() {
  constexpr size_t kPeersAtOnce = 16;
  constexpr absl::Duration kLeastPause = absl::Milliseconds(50);
  const std::lock_guard lock(mutex_);
  if (const absl::Duration now = monotonic_now(); now >= next_check_) {
    next_check_ = now + kLeastPause;
    for (size_t left = std::min(kPeersAtOnce, peers_.size()); left > 0; --left) {
      auto next = peers_.upper_bound(last_checked_);
      if (next == peers_.end()) next = peers_.begin();
      last_checked_ = next->first;
      if (check(next->second)) peers_.erase(next);
    }
    SharedHeap::instance().take_back_returned();
  }
  has_task_ = !peers_.empty();
  return !has_task_;
}

bool PeerHeaps::check(Peer& peer) {
  HeapFile& file = *peer.file;
  if (!peer.holds_dropped && !owner_runs(file) && file.close_to_readers()) {
    peer.reader_lock.reset();
    peer.holds_dropped =
        !FileLock::is_held(file.descriptor(), HeapFile::kReaderLock, 1) && drop_holds(file);
  }
  return peer.file.use_count() == 1 && !holds_own_blocks(file);
}

// Returns true if no hold remains that this process could drop later.
bool PeerHeaps::drop_holds(HeapFile& dead) {
  dead.free_returned_blocks();
  bool inherited_holds = false;
  const bool visited_all = HoldTable::for_each(dead, [&](HoldRecord& record) {
    const uint64_t id = record.heap_id.load(std::memory_order_relaxed);
    const auto peer = peers_.find(id);
    // A hold on a heap that is not mapped here is left for that heap's owner to drop.
    if (peer == peers_.end() && id != own_->id()) return;
    if (child_may_read(dead, record)) {
      inherited_holds = true;
    } else {
      drop_recorded_hold(record, peer == peers_.end() ? *own_ : *peer->second.file);
    }
  });
  return visited_all && !inherited_holds;
}

bool PeerHeaps::holds_own_blocks(HeapFile& peer) const {
  bool found = false;
  HoldTable::for_each(peer, [&](const HoldRecord& record) {
    found = found || record.heap_id.load(std::memory_order_relaxed) == own_->id();
  });
  return found;
}

}  // namespace funcol::detail
