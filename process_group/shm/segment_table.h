#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>

#include "memory/memory.h"
#include "shm/host.h"

namespace funcol::detail::shm {

// One thread's access to the host's hash table of segments. The table is lock-free, so a rank that
// is paused or dies in it holds up no other rank. Each bucket is a Harris list, and the table has a
// bare hold on each segment. A removed segment is retired, and its hold is dropped once no thread
// that could have seen the segment is in the table.
//
// All of the table's atomics are seq_cst. A thread counts itself in before it reads a link, and a
// segment is unlinked before the counts are read, so one of the two sees the other.
class SegmentTable {
 public:
  using Link = std::atomic<Address>;

  // Begins the block of each segment.
  struct Entry {
    // The low bit is set once this entry is removed, after which the link never changes.
    Link next{kNoAddress};
    // Published by Directory::retired.
    Address next_retired = kNoAddress;
  };

  // Is given a segment's address and bytes, and returns whether to remove the segment.
  using Visit = absl::FunctionRef<absl::StatusOr<bool>(Address, std::byte*)>;

  explicit SegmentTable(const Host& host);
  SegmentTable(const SegmentTable&) = delete;
  SegmentTable& operator=(const SegmentTable&) = delete;
  ~SegmentTable();

  // Visits each segment of a bucket at least once, and returns the bucket's last link.
  absl::StatusOr<Link*> scan(Link& bucket, Visit visit) const;
  // Returns false if `last` is no longer the last link.
  bool append(Link& last, const Memory& segment) const;

 private:
  void retire(Address address, Entry& entry) const;
  bool is_in_use() const;
  absl::Status free_retired() const;

  const Host& host_;
};

}  // namespace funcol::detail::shm
