#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/copy_bytes.h"
#include "memory/memory.h"
#include "shm/host.h"
#include "shm/segment_table.h"
#include "shm/tuning.h"
#include "transport/packed_status.h"

namespace funcol::detail::shm {

// One rank's message of one round. A small call's flag, fingerprint and data share a cache line.
struct Slot {
  std::byte* body() { return reinterpret_cast<std::byte*>(this + 1); }
  const std::byte* body() const { return reinterpret_cast<const std::byte*>(this + 1); }
  // Where in the body pieces of `bytes` begin. Long pieces start on a pair of lines of their own,
  // which are copied faster and which no peer polls.
  static constexpr int64_t padding_for(int64_t bytes) {
    return bytes < kShortestStringCopy ? 0 : 2 * kCacheLine - int64_t{sizeof(Slot)};
  }

  // Written last, which releases the rest. Reading is seq_cst, since ranks test it before they
  // sleep.
  std::atomic<uint64_t> round{0};
  uint64_t fingerprint = 0;
  uint64_t flags = 0;
  Address result = kNoAddress;
};

// Whether a member goes on when its group shrinks.
enum class ShrinkDecision : uint32_t { kOpen = 0, kStays = 1, kDropped = 2 };

// The shared memory of one channel: a header, a Member for each rank, and two slots for each rank.
class Segment {
 public:
  struct Member {
    // Each flag is set once, and releases the accesses that the rank made before.
    // The rank has left the group. seq_cst: of ranks that leave together, one sees that all have.
    std::atomic<bool> left{false};
    // The rank will not touch the other ranks' inputs or results again.
    std::atomic<bool> stopped{false};
    // The rank wants to be woken by a pair's other end, before it has posted itself. seq_cst: it
    // sets this and then looks, and the other end posts, passes a fence and then reads this.
    std::atomic<bool> probes{false};
    // Changes once, and orders no other memory.
    std::atomic<ShrinkDecision> decision{ShrinkDecision::kOpen};
  };

  // The first member to arrive lists the segment, and the others find it by `key`.
  // `parent` is as for Backend::join.
  static absl::StatusOr<Segment> join(const Host& host, uint64_t key, uint64_t parent, int size);
  // Frees the segments that still wait for a member: the children of `parent` once all of its
  // members have gone, or every segment once all ranks have.
  static void forget_unjoined(const Host& host, std::optional<uint64_t> parent = std::nullopt);

  void leave(int rank) const;

  int size() const { return size_; }
  // The bytes that a slot's body holds.
  int64_t capacity() const { return capacity_for(size_); }
  Member& member(int rank) const { return reinterpret_cast<Member*>(&header() + 1)[rank]; }
  Slot& slot(int rank, uint64_t round) const {
    return *reinterpret_cast<Slot*>(slots_ + (2 * rank + round % 2) * slot_stride_);
  }

  // Returns false if another failure was announced first.
  bool announce_failure(const absl::Status& cause) const;
  bool failure_announced() const { return header().failure.load() == Failure::kWritten; }
  absl::Status announced_failure() const { return header().error.unpack(); }

 private:
  enum class Failure : uint32_t { kNone, kBeingWritten, kWritten };

  struct alignas(128) Header {
    SegmentTable::Entry entry;
    // Constant once the table has published the segment.
    uint64_t key = 0;
    uint64_t parent = 0;
    // seq_cst, as the table is.
    std::atomic<int> joined{1};
    // How many members have left. seq_cst, as Member::left is.
    std::atomic<int> left{0};
    // kWritten publishes `error`. seq_cst, since ranks test it before they sleep.
    alignas(128) std::atomic<Failure> failure{Failure::kNone};
    PackedStatus<kMostAnnouncedBytes> error;
  };

  // Room for a useful chunk for each rank. Pages that no call touches take no memory.
  static int64_t capacity_for(int size) { return std::max(kSlotBytes, size * 4 * kKiB); }
  // Off a multiple of the page size, so that the slots' flags fall in different cache sets.
  static int64_t slot_stride_for(int size) { return capacity_for(size) + 6 * kCacheLine; }
  static int64_t slots_offset_for(int size);
  static absl::StatusOr<Segment> create(uint64_t key, uint64_t parent, int size);

  Segment(Ref<Memory> memory, int size);
  Header& header() const { return *reinterpret_cast<Header*>(memory_->data()); }

  Ref<Memory> memory_;
  int size_;
  std::byte* slots_;
  int64_t slot_stride_;
};

}  // namespace funcol::detail::shm
