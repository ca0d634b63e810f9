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

// Precedes each block's bytes in the heap.
struct alignas(128) BlockHeader {
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }

  // Counts holds in all processes. Decrements are acq_rel, so the last holder sees every access.
  std::atomic<int64_t> holders;
  uint64_t next_returned;
  // The bytes of heap that the block occupies, including this header.
  uint64_t extent;
  // The size that was requested.
  int64_t bytes;
  // See SharedHeap::allocate_sparse.
  bool sparse;
};

// This process's mapping of the sparse memfd behind one process's shared heap. The file counts
// against no /dev/shm limit, and disappears with its last user.
//
// The file is cut into zones that double in size, and no block crosses a zone's border. A zone is
// mapped whole at its first use. So one descriptor is enough, addresses never move, and the address
// space taken stays in proportion to the heap's peak.
class HeapFile {
 public:
  static constexpr int kZones = 19;
  // Offsets fit in this many bits.
  static constexpr int kOffsetBits = 46;

  // FileLocks on these byte offsets show who uses the heap: its owner, processes that may read the
  // owner's blocks without holding them, and the owner's forked children (one byte for each fork).
  static constexpr int64_t kOwnerLock = 0;
  static constexpr int64_t kReaderLock = 1;
  static constexpr int64_t kFirstChildLock = 2;

  // At offset 0.
  struct Header {
    uint64_t id;
    // The offset of the first chunk of the owner's HoldTable. A release store publishes the chunk.
    std::atomic<uint64_t> hold_table;
    // A stack, through BlockHeader::next_returned, of blocks whose last holder was another process.
    // Pushing releases that holder's accesses; the owner acquires them by taking the whole stack.
    alignas(128) std::atomic<uint64_t> returned;
  };

  static absl::StatusOr<std::shared_ptr<HeapFile>> create();
  static absl::StatusOr<uint64_t> read_id(const FileDescriptor& descriptor);
  // Maps another process's heap.
  static absl::StatusOr<std::shared_ptr<HeapFile>> open(FileDescriptor descriptor, uint64_t id);

  HeapFile(FileDescriptor descriptor, uint64_t id, bool owned);
  ~HeapFile();

  static uint64_t zone_start(int zone) { return zone == 0 ? 0 : kFirstZoneBytes << (zone - 1); }
  static uint64_t zone_end(int zone) { return kFirstZoneBytes << zone; }
  static int zone_of(uint64_t offset);

  int descriptor() const { return descriptor_.get(); }
  // Never 0.
  uint64_t id() const { return id_; }
  // Whether this process allocates from the heap.
  bool owned() const { return owned_; }
  bool inherited() const { return fork_guard_.inherited(); }
  // Relaxed: `create` and `open` map the first zone before any other thread has the object.
  Header& header() const {
    return *reinterpret_cast<Header*>(zones_[0].load(std::memory_order_relaxed));
  }

  // Maps the zone of `offset` if necessary. `bytes` is how much the caller will use, which is
  // unpoisoned under AddressSanitizer.
  absl::StatusOr<std::byte*> address_of(uint64_t offset, uint64_t bytes = 0);
  absl::StatusOr<BlockHeader*> block_at(uint64_t offset);

  // After the last hold, the block goes back to its owner, or is freed if the owner has died.
  void drop_hold(uint64_t offset, BlockHeader* block);
  // Frees the blocks that were returned to an owner that has since died.
  void free_returned_blocks();

  // begin_reading and end_reading bracket a transfer that relies on the owner's holds to keep
  // blocks alive. begin_reading fails once the heap is closed, since a dead owner's holds may then
  // be dropped at any time.
  bool begin_reading();
  void end_reading() { readers_.fetch_sub(1, std::memory_order_release); }
  // Returns whether all reading has ended.
  bool close_to_readers();

  // Remaps a range copy-on-write or, with `shared`, discards the private copy and maps the file
  // again. The range must lie in one mapped zone. On failure, returns false and changes nothing.
  bool remap(uint64_t offset, uint64_t bytes, bool shared);
  bool is_mapped(int zone) const { return zones_[zone].load(std::memory_order_acquire) != nullptr; }

  // Faults in a range that the caller holds and has not yet used, on huge pages where possible, so
  // that the system's figures of free memory account for it.
  void commit(uint64_t offset, uint64_t bytes);
  // Asks for a huge page around `offset`, which must have been written. Other blocks on that page
  // may be in use.
  void prefer_huge_page_around(uint64_t offset);
  // Returns a range's memory to the system. The range then reads as zeros.
  void discard(uint64_t offset, uint64_t bytes);

  // Only the owner may grow the file or reserve a range, on one thread at a time.
  absl::Status grow_to_hold(int zone);
  // Makes sure that touching the range cannot raise SIGBUS.
  absl::Status reserve(uint64_t offset, uint64_t bytes);

 private:
  static constexpr uint64_t kFirstZoneBytes = uint64_t{1} << (kOffsetBits - kZones + 1);
  // The final value of Header::returned. No block has this offset.
  static constexpr uint64_t kOwnerDied = 1;
  static constexpr uint32_t kClosed = uint32_t{1} << 31;

  FileDescriptor descriptor_;
  uint64_t id_;
  bool owned_;
  bool strict_overcommit_ = false;
  ForkGuard fork_guard_;
  std::optional<FileLock> owner_lock_;
  uint64_t file_bytes_ = 0;
  // The count of transfers reading, plus kClosed. end_reading releases a reader's accesses, and
  // close_to_readers acquires them.
  std::atomic<uint32_t> readers_{0};
  // Each zone's address is set once; release and acquire order the mapping before its use.
  std::array<std::atomic<std::byte*>, kZones> zones_{};
};

}  // namespace funcol::detail
