#include "memory/fork_snapshots.h"

#include <pthread.h>

#include <algorithm>

#include "memory/shared_heap.h"
#include "memory/sweeper.h"

namespace funcol::detail {
namespace {

// Each private block can add two mappings, and Linux allows a process 65,530 by default.
constexpr int kMostPrivateBlocks = 8192;

// The object that prepared the fork. In the child, `instance()` would make a new object.
thread_local ForkSnapshots* forking = nullptr;

}  // namespace

ForkSnapshots::ForkSnapshots() {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { (forking = &instance())->before_fork(); }, [] { forking->after_fork_in_parent(); },
      [] { forking->after_fork_in_child(); });
}

void ForkSnapshots::add_heap(HeapFile* file) {
  const std::lock_guard lock(mutex_);
  heaps_.insert(file);
  if (file->owned()) own_heap_ = file;
}

void ForkSnapshots::remove_heap(HeapFile* file) {
  const std::lock_guard lock(mutex_);
  heaps_.erase(file);
  if (file->owned()) own_heap_ = nullptr;
}

void ForkSnapshots::add_writable(SharedBlock* block) {
  const std::lock_guard lock(mutex_);
  writable_.emplace(Place(block->file(), block->offset()), block);
}

void ForkSnapshots::remove_writable(SharedBlock* block) {
  const std::lock_guard lock(mutex_);
  writable_.erase({block->file(), block->offset()});
  if ((block->flags() & SharedBlock::kPrivate) != 0) --private_blocks_;
}

void ForkSnapshots::end_writing(SharedBlock* block) {
  const std::lock_guard lock(mutex_);
  block->flags_.fetch_and(~SharedBlock::kWriting, std::memory_order_relaxed);
  if ((block->flags() & SharedBlock::kWritable) == 0) {
    writable_.erase({block->file(), block->offset()});
  }
}

bool ForkSnapshots::has_child(Forks forks) const {
  return FileLock::is_held(own_heap_->descriptor(), HeapFile::kFirstChildLock + forks.first,
                           forks.second);
}

bool ForkSnapshots::has_child_since(HoldRecord& record) const {
  const int64_t now = forks_so_far();
  if (has_child({record.forks_before.load(std::memory_order_relaxed), 0})) return true;
  // Saves asking the kernel again.
  record.forks_before.store(now, std::memory_order_relaxed);
  return false;
}

void ForkSnapshots::release_after_children(Hold hold) {
  std::unique_lock lock(mutex_);
  const int64_t first = hold.record->forks_before.load(std::memory_order_relaxed);
  const bool has_task = !awaiting_children_.empty();
  awaiting_children_[{first, forks_so_far() - first}].push_back(std::move(hold));
  lock.unlock();
  if (!has_task) Sweeper::instance().add([this] { return release_unread(); });
}

bool ForkSnapshots::release_unread() {
  std::vector<std::vector<Hold>> unread;
  std::unique_lock lock(mutex_);
  for (auto next = awaiting_children_.begin(); next != awaiting_children_.end();) {
    const auto entry = next++;
    if (has_child(entry->first)) continue;
    unread.push_back(std::move(awaiting_children_.extract(entry).mapped()));
  }
  const bool done = awaiting_children_.empty();
  lock.unlock();
  for (const std::vector<Hold>& holds : unread) {
    for (const Hold& hold : holds) SharedHeap::instance().release(hold);
  }
  return done;
}

void ForkSnapshots::before_fork() {
  mutex_.lock();
  if (own_heap_ != nullptr) {
    child_lock_.emplace(own_heap_->descriptor(), HeapFile::kFirstChildLock + forks_so_far(),
                        FileLock::OnFork::kCopiedToChild);
  }
  forks_begun_.fetch_add(1, std::memory_order_relaxed);
  for (const auto& [place, block] : writable_) {
    if (make_private(*block)) continue;
    std::byte* data = block->data();
    copies_.emplace_back(data, std::vector(data, data + block->bytes()));
  }
}

bool ForkSnapshots::make_private(SharedBlock& block) {
  if ((block.flags() & SharedBlock::kPrivate) != 0) return true;
  const Hold& hold = block.hold_;
  if (private_blocks_ == kMostPrivateBlocks ||
      !hold.file->remap(hold.offset, hold.header->extent, /*shared=*/false)) {
    return false;
  }
  block.flags_.fetch_or(SharedBlock::kPrivate, std::memory_order_relaxed);
  ++private_blocks_;
  return true;
}

void ForkSnapshots::after_fork_in_parent() {
  copies_.clear();
  child_lock_.reset();
  forks_finished_.fetch_add(1, std::memory_order_relaxed);
  mutex_.unlock();
}

void ForkSnapshots::after_fork_in_child() {
  forks_finished_.fetch_add(1, std::memory_order_relaxed);
  bool all_private = true;
  for (HeapFile* file : heaps_) {
    for (int zone = 0; zone < HeapFile::kZones; ++zone) {
      if (file->is_mapped(zone)) all_private &= make_zone_private(*file, zone);
    }
  }
  if (all_private) {
    for (const auto& [data, copy] : copies_) std::ranges::copy(copy, data);
  }
  copies_.clear();
}

// Leaves alone the blocks that were private in the parent, since the file lacks their latest bytes.
bool ForkSnapshots::make_zone_private(HeapFile& file, int zone) const {
  uint64_t from = HeapFile::zone_start(zone);
  const uint64_t end = HeapFile::zone_end(zone);
  bool done = true;
  const auto remap_up_to = [&](uint64_t offset) {
    if (offset > from) done &= file.remap(from, offset - from, /*shared=*/false);
  };
  const auto last = writable_.lower_bound({&file, end});
  for (auto entry = writable_.lower_bound({&file, from}); entry != last; ++entry) {
    const SharedBlock& block = *entry->second;
    if ((block.flags() & SharedBlock::kPrivate) == 0) continue;
    remap_up_to(block.offset());
    from = block.offset() + block.hold_.header->extent;
  }
  remap_up_to(end);
  return done;
}

}  // namespace funcol::detail
