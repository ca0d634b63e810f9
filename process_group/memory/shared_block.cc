#include "memory/shared_block.h"

#include <utility>

#include "base/status.h"
#include "memory/shared_heap.h"

namespace funcol::detail {

absl::StatusOr<Ref<Memory>> SharedBlock::hold(std::shared_ptr<HeapFile> file, uint64_t offset) {
  FUNCOL_ASSIGN_OR_RETURN(std::byte * start, file->address_of(offset));
  auto* header = reinterpret_cast<BlockHeader*>(start);
  header->holders.fetch_add(1, std::memory_order_relaxed);
  return adopt(std::move(file), offset, header);
}

Ref<Memory> SharedBlock::adopt(std::shared_ptr<HeapFile> file, uint64_t offset,
                               BlockHeader* header) {
  return Ref<Memory>::adopt(new SharedBlock(std::move(file), offset, header));
}

const SharedBlock* SharedBlock::from(const Memory* memory) {
  if (memory == nullptr || memory->kind() != Kind::kShared) return nullptr;
  const auto* block = static_cast<const SharedBlock*>(memory);
  return block->file_->inherited() ? nullptr : block;
}

SharedBlock::SharedBlock(std::shared_ptr<HeapFile> file, uint64_t offset, BlockHeader* header)
    : Memory(Kind::kShared, reinterpret_cast<std::byte*>(header + 1)),
      file_(std::move(file)),
      offset_(offset),
      header_(header) {}

SharedBlock::~SharedBlock() {
  if (file_->inherited()) return;
  if (header_->holders.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (file_->owned()) {
    SharedHeap::instance().recycle(offset_, header_);
    return;
  }
  std::atomic<uint64_t>& returned = file_->header().returned;
  uint64_t top = returned.load(std::memory_order_relaxed);
  do {
    header_->next_returned = top;
  } while (!returned.compare_exchange_weak(top, offset_, std::memory_order_release,
                                           std::memory_order_relaxed));
}

bool SharedBlock::exclusive() const {
  return Memory::exclusive() && !file_->inherited() &&
         header_->holders.load(std::memory_order_acquire) == 1;
}

}  // namespace funcol::detail
