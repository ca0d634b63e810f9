#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/small_blocks.h"
#include "memory/heap_file.h"
#include "memory/hold_table.h"
#include "memory/memory.h"

namespace funcol::detail {

// A reference, counted across processes, from this process to a block of any process's heap. The
// block's owner reuses the block only when all holds are gone. A hold keeps the heap mapped even
// after the owner has exited.
struct Hold {
  std::shared_ptr<HeapFile> file;
  uint64_t offset;
  BlockHeader* header;
  HoldRecord* record;
};

// Memory that is a block of a shared heap, kept alive by a Hold.
class SharedBlock final : public Memory, public InSmallBlock {
 public:
  // Takes over a hold that is already counted.
  static Ref<Memory> adopt(Hold hold);
  // Null for any other kind of memory, and for a block inherited through fork.
  static const SharedBlock* from(const Memory* memory);

  const HeapFile* file() const { return hold_.file.get(); }
  uint64_t offset() const { return hold_.offset; }
  int64_t bytes() const { return hold_.header->bytes; }

  // Call before telling other ranks where the block is. Returns false if they would not see this
  // process's latest writes there.
  bool publish() const;
  // After `publish`: whether a result may alias the block, because the user has no pointer that
  // could write to it.
  bool lendable() const { return (flags() & (kExposed | kWriting)) == 0; }

  bool exclusive() const override;
  void begin_writing() override { mark_writable(kWriting); }
  void end_writing() override;
  void expose() override { mark_writable(kExposed); }
  bool try_expose() override;

  // A bare hold has no record, so it outlives any process. The caller of drop_bare_hold must also
  // hold the block through this object.
  void add_bare_hold() const { hold_.header->holders.fetch_add(1, std::memory_order_relaxed); }
  void drop_bare_hold() const { hold_.header->holders.fetch_sub(1, std::memory_order_acq_rel); }

 private:
  friend class ForkSnapshots;

  static constexpr uint8_t kPublished = 1;
  static constexpr uint8_t kWriting = 2;
  static constexpr uint8_t kExposed = 4;
  // Since a fork, this process has a copy-on-write mapping of the block.
  static constexpr uint8_t kPrivate = 8;
  // While any of these flags is set, this object has the block's only hold, and ForkSnapshots lists
  // the block.
  static constexpr uint8_t kWritable = kWriting | kExposed | kPrivate;

  explicit SharedBlock(Hold hold);
  ~SharedBlock() override;

  uint8_t flags() const { return flags_.load(std::memory_order_relaxed); }
  bool held_by_other_process() const;
  void mark_writable(uint8_t flag);

  Hold hold_;
  // Relaxed: only the order of changes to the flags matters. When a transfer races with an export,
  // either the transfer publishes first and the export copies, or the transfer finds kExposed.
  mutable std::atomic<uint8_t> flags_{0};
};

}  // namespace funcol::detail
