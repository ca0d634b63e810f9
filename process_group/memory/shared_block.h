#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/small_blocks.h"
#include "memory/heap_file.h"
#include "memory/memory.h"

namespace funcol::detail {

// Stands before each block's bytes, in the heap.
struct alignas(128) BlockHeader {
  // SharedBlocks in all processes. Letting go is acq_rel, so the last holder has seen every access.
  std::atomic<int64_t> holders;
  uint64_t next_returned;
  // Of the heap, this header included.
  uint64_t extent;
  // As requested.
  int64_t bytes;
};

// One hold on a block of any process's heap. The block's owner reuses it only when all holds are
// gone, and the hold keeps the heap mapped after its owner has exited.
class SharedBlock final : public Memory, public InSmallBlock {
 public:
  // A further hold on a block that someone is known to hold throughout this call.
  static absl::StatusOr<Ref<Memory>> hold(std::shared_ptr<HeapFile> file, uint64_t offset);
  // Takes over a hold that is already counted.
  static Ref<Memory> adopt(std::shared_ptr<HeapFile> file, uint64_t offset, BlockHeader* header);
  // Null for any other kind of memory, and for a block inherited through fork.
  static const SharedBlock* from(const Memory* memory);

  const HeapFile* file() const { return file_.get(); }
  uint64_t offset() const { return offset_; }
  int64_t bytes() const { return header_->bytes; }
  bool exclusive() const override;
  bool inherited() const override { return file_->inherited(); }

  // A hold that no object stands for. Whoever drops it must also hold the block through this one.
  void add_bare_hold() const { header_->holders.fetch_add(1, std::memory_order_relaxed); }
  void drop_bare_hold() const { header_->holders.fetch_sub(1, std::memory_order_acq_rel); }

 private:
  SharedBlock(std::shared_ptr<HeapFile> file, uint64_t offset, BlockHeader* header);
  ~SharedBlock() override;

  std::shared_ptr<HeapFile> file_;
  uint64_t offset_;
  BlockHeader* header_;
};

}  // namespace funcol::detail
