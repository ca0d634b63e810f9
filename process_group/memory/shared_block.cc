#include "memory/shared_block.h"

#include <utility>

#include "base/asan.h"
#include "memory/fork_snapshots.h"
#include "memory/poisoned_blocks.h"
#include "memory/shared_heap.h"

namespace funcol::detail {

Ref<Memory> SharedBlock::adopt(Hold hold) {
  return Ref<Memory>::adopt(new SharedBlock(std::move(hold)));
}

const SharedBlock* SharedBlock::from(const Memory* memory) {
  if (memory == nullptr || memory->kind() != Kind::kShared) return nullptr;
  const auto* block = static_cast<const SharedBlock*>(memory);
  return block->file()->inherited() ? nullptr : block;
}

SharedBlock::SharedBlock(Hold hold)
    : Memory(Kind::kShared, hold.header->data()), hold_(std::move(hold)) {
  if (under_asan()) PoisonedBlocks::instance().add_hold(data(), bytes());
}

SharedBlock::~SharedBlock() {
  if (file()->inherited()) return;
  if ((flags() & kWritable) != 0) ForkSnapshots::instance().remove_writable(this);
  // The block's header is private too, so a block that cannot be remapped as shared is leaked.
  if ((flags() & kPrivate) != 0 && !hold_.file->remap(offset(), hold_.header->extent, true)) return;
  if (under_asan()) {
    const bool sole = hold_.header->holders.load(std::memory_order_acquire) == 1;
    PoisonedBlocks::instance().drop_hold(data(), hold_.header->sparse ? 0 : bytes(), sole);
  }
  if (ForkSnapshots::child_may_read(hold_)) {
    ForkSnapshots::instance().release_after_children(std::move(hold_));
  } else {
    SharedHeap::instance().release(hold_);
  }
}

bool SharedBlock::publish() const {
  uint8_t seen = flags();
  if ((seen & kPublished) == 0) seen = flags_.fetch_or(kPublished, std::memory_order_relaxed);
  return (seen & kPrivate) == 0;
}

bool SharedBlock::exclusive() const { return Memory::exclusive() && !held_by_other_process(); }

bool SharedBlock::held_by_other_process() const {
  if (file()->inherited()) return true;
  if ((flags() & kPrivate) != 0) return false;
  return hold_.header->holders.load(std::memory_order_acquire) != 1 ||
         ForkSnapshots::child_may_read(hold_);
}

void SharedBlock::mark_writable(uint8_t flag) {
  flags_.fetch_and(~kPublished, std::memory_order_relaxed);
  if ((flags_.fetch_or(flag, std::memory_order_relaxed) & kWritable) == 0) {
    ForkSnapshots::instance().add_writable(this);
  }
}

void SharedBlock::end_writing() {
  // This process may be a child that was forked after begin_writing.
  if (file()->inherited()) return;
  ForkSnapshots::instance().end_writing(this);
}

bool SharedBlock::try_expose() {
  if (held_by_other_process()) return false;
  uint8_t seen = flags();
  do {
    if ((seen & kPublished) != 0) return false;
  } while (!flags_.compare_exchange_weak(seen, seen | kExposed, std::memory_order_relaxed));
  if ((seen & kWritable) == 0) ForkSnapshots::instance().add_writable(this);
  return true;
}

}  // namespace funcol::detail
