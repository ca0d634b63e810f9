#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/file_descriptor.h"
#include "base/fork.h"
#include "memory/file_lock.h"

namespace funcol::detail {

// Stands before each block's bytes, in the heap.
struct alignas(128) BlockHeader {
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }

  // Holds in all processes. Letting go is acq_rel, so the last holder has seen every access.
  std::atomic<int64_t> holders;
  uint64_t next_returned;
  // Of the heap, this header included.
  uint64_t extent;
  // As requested.
  int64_t bytes;
  // See SharedHeap::allocate_sparse.
  bool sparse;
};

// The sparse memfd behind one process's shared heap, as this process maps it. It counts against no
// /dev/shm limit and goes when its last user does.
//
// The file is cut into zones that double in size, and no block crosses one. A zone is mapped whole
// at its first use, so one descriptor serves for good, addresses never move, and the address space
// taken stays in proportion to the heap's peak.
class HeapFile {
 public:
  static constexpr int kZones = 19;
  // Offsets fit in this many bits.
  static constexpr int kOffsetBits = 46;

  // The bytes whose FileLocks say who uses the heap: its owner, the processes that may read the
  // owner's blocks without holding them, and from there on the child of each of the owner's forks.
  static constexpr int64_t kOwnerLock = 0;
  static constexpr int64_t kReaderLock = 1;
  static constexpr int64_t kFirstChildLock = 2;

  // At offset 0.
  struct Header {
    uint64_t id;
    // The first chunk of the owner's HoldTable. Storing it releases the chunk.
    std::atomic<uint64_t> hold_table;
    // A stack, through BlockHeader::next_returned, of blocks whose last holder was another process.
    // Pushing releases that holder's accesses; the owner acquires them by taking the whole stack.
    alignas(128) std::atomic<uint64_t> returned;
  };

  static absl::StatusOr<std::shared_ptr<HeapFile>> create();
  static absl::StatusOr<uint64_t> read_id(const FileDescriptor& descriptor);
  // Another process's heap.
  static absl::StatusOr<std::shared_ptr<HeapFile>> open(FileDescriptor descriptor, uint64_t id);

  HeapFile(FileDescriptor descriptor, uint64_t id, bool owned);
  ~HeapFile();

  static uint64_t zone_start(int zone) { return zone == 0 ? 0 : kFirstZoneBytes << (zone - 1); }
  static uint64_t zone_end(int zone) { return kFirstZoneBytes << zone; }
  static int zone_of(uint64_t offset);

  int descriptor() const { return descriptor_.get(); }
  // Never 0.
  uint64_t id() const { return id_; }
  // Whether this process allocates from it.
  bool owned() const { return owned_; }
  bool inherited() const { return fork_guard_.inherited(); }
  Header& header() const { return *header_; }

  // For a caller that is about to use `bytes` there.
  absl::StatusOr<std::byte*> address_of(uint64_t offset, uint64_t bytes = 0);
  absl::StatusOr<BlockHeader*> block_at(uint64_t offset);

  // Hands a block that has lost its last holder to the owner, or frees it if the owner has died.
  void return_block(uint64_t offset, BlockHeader* block);
  // Once the owner has died: frees the blocks that were returned to it.
  void free_returned_blocks();

  // A transfer uses blocks that the heap's owner holds for it, between these two. The first fails
  // once the heap is closed, after which the owner's holds may be dropped at any time.
  bool begin_reading();
  void end_reading() { readers_.fetch_sub(1, std::memory_order_release); }
  // Returns whether all reading has ended.
  bool close_to_readers();

  // Makes this process's writes to a range stay out of the file, or, with `shared`, drops them and
  // shows the file again. The range lies in one mapped zone. False, and no change, if it fails.
  bool remap(uint64_t offset, uint64_t bytes, bool shared);
  bool is_mapped(int zone) const { return zones_[zone].load(std::memory_order_acquire) != nullptr; }

  // For a range that the caller holds and has not used. It takes the memory now, on huge pages
  // where it can, so that the system's figures of free memory include it.
  void commit(uint64_t offset, uint64_t bytes);
  // For the huge page that has a byte that was written at `offset`. Others may use it.
  void prefer_huge_page_around(uint64_t offset);
  // Gives a range's memory back to the system. It then reads as zeros.
  void discard(uint64_t offset, uint64_t bytes);

  // For the owner, one thread at a time.
  absl::Status grow_to_hold(int zone);
  // Makes sure that touching the range cannot raise SIGBUS.
  absl::Status reserve(uint64_t offset, uint64_t bytes);

 private:
  static constexpr uint64_t kFirstZoneBytes = uint64_t{1} << (kOffsetBits - kZones + 1);
  // In Header::returned, for good. No block has this offset.
  static constexpr uint64_t kOwnerDied = 1;
  static constexpr uint32_t kClosed = uint32_t{1} << 31;

  absl::Status map_header();

  FileDescriptor descriptor_;
  uint64_t id_;
  bool owned_;
  bool strict_overcommit_ = false;
  ForkGuard fork_guard_;
  std::optional<FileLock> owner_lock_;
  uint64_t file_bytes_ = 0;
  Header* header_ = nullptr;
  // A count, and kClosed. Ending releases a reader's accesses to the thread that closes the heap.
  std::atomic<uint32_t> readers_{0};
  // Each is set once; release and acquire order the mapping before its use.
  std::array<std::atomic<std::byte*>, kZones> zones_{};
};

}  // namespace funcol::detail
