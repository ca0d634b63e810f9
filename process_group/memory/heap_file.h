#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/file_descriptor.h"
#include "base/fork.h"

namespace funcol::detail {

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

  // At offset 0.
  struct Header {
    uint64_t id;
    // A stack, through BlockHeader::next_returned, of blocks whose last holder was another process.
    // Pushing releases that holder's accesses; the owner acquires them by taking the whole stack.
    alignas(128) std::atomic<uint64_t> returned;
  };

  static absl::StatusOr<std::shared_ptr<HeapFile>> create();
  // Another process's heap, or `own` if that is what the descriptor refers to.
  static absl::StatusOr<std::shared_ptr<HeapFile>> open(FileDescriptor descriptor,
                                                        const std::shared_ptr<HeapFile>& own);

  HeapFile(FileDescriptor descriptor, bool owned);
  ~HeapFile();

  static uint64_t zone_start(int zone) { return zone == 0 ? 0 : kFirstZoneBytes << (zone - 1); }
  static uint64_t zone_end(int zone) { return kFirstZoneBytes << zone; }
  static int zone_of(uint64_t offset);

  int descriptor() const { return descriptor_.get(); }
  // Whether this process allocates from it.
  bool owned() const { return owned_; }
  bool inherited() const { return fork_guard_.inherited(); }
  Header& header() const { return *header_; }

  absl::StatusOr<std::byte*> address_of(uint64_t offset);

  // For a range that the caller holds and has not used. Where it can, this commits the memory.
  void prefer_huge_pages(uint64_t offset, uint64_t bytes);
  // The same for one huge page, which has a byte that was written at `offset`. Others may use it.
  void prefer_huge_page_around(uint64_t offset);

  // For the owner, one thread at a time.
  absl::Status grow_to_hold(int zone);
  // Makes sure that touching the range cannot raise SIGBUS.
  absl::Status reserve(uint64_t offset, uint64_t bytes);
  void discard(uint64_t offset, uint64_t bytes);

 private:
  static constexpr uint64_t kFirstZoneBytes = uint64_t{1} << (kOffsetBits - kZones + 1);

  absl::Status map_header();

  FileDescriptor descriptor_;
  bool owned_;
  bool strict_overcommit_ = false;
  ForkGuard fork_guard_;
  uint64_t file_bytes_ = 0;
  Header* header_ = nullptr;
  // Each is set once; release and acquire order the mapping before its use.
  std::array<std::atomic<std::byte*>, kZones> zones_{};
};

}  // namespace funcol::detail
