#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/small_blocks.h"
#include "memory/heap_file.h"
#include "memory/hold_table.h"
#include "memory/memory.h"

namespace funcol::detail {

// One of this process's holds on a block of any process's heap. The block's owner reuses it only
// when all holds are gone, and the hold keeps the heap mapped after its owner has exited.
struct Hold {
  std::shared_ptr<HeapFile> file;
  uint64_t offset;
  BlockHeader* header;
  HoldRecord* record;
};

// A Hold as storage.
class SharedBlock final : public Memory, public InSmallBlock {
 public:
  // Takes over a hold that is already counted.
  static Ref<Memory> adopt(Hold hold);
  // Null for any other kind of memory, and for a block inherited through fork.
  static const SharedBlock* from(const Memory* memory);

  const HeapFile* file() const { return hold_.file.get(); }
  uint64_t offset() const { return hold_.offset; }
  int64_t bytes() const { return hold_.header->bytes; }

  // Comes before a transfer tells other ranks where the block is. False if they could not read this
  // process's latest writes there.
  bool publish() const;
  // After `publish`: whether it may be a result, which no pointer of the user's can then change.
  bool lendable() const { return (flags() & (kExposed | kWriting)) == 0; }

  bool exclusive() const override;
  void begin_writing() override { mark_writable(kWriting); }
  void end_writing() override;
  void expose() override { mark_writable(kExposed); }
  bool try_expose() override;

  // A hold that no process stands for. Whoever drops it must also hold the block through this one.
  void add_bare_hold() const { hold_.header->holders.fetch_add(1, std::memory_order_relaxed); }
  void drop_bare_hold() const { hold_.header->holders.fetch_sub(1, std::memory_order_acq_rel); }

 private:
  friend class ForkSnapshots;

  static constexpr uint8_t kPublished = 1;
  static constexpr uint8_t kWriting = 2;
  static constexpr uint8_t kExposed = 4;
  // Since a fork, this process has a copy-on-write mapping of the block.
  static constexpr uint8_t kPrivate = 8;
  // With any of these, this is the only hold on the block, and ForkSnapshots lists it.
  static constexpr uint8_t kWritable = kWriting | kExposed | kPrivate;

  explicit SharedBlock(Hold hold);
  ~SharedBlock() override;

  uint8_t flags() const { return flags_.load(std::memory_order_relaxed); }
  bool held_by_other_process() const;
  void mark_writable(uint8_t flag);

  Hold hold_;
  // Relaxed: only the order of its own changes matters. A transfer that publishes the block either
  // comes before an export, which then copies, or finds the block exposed.
  mutable std::atomic<uint8_t> flags_{0};
};

}  // namespace funcol::detail
