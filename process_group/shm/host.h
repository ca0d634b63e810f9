#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/doorbell.h"
#include "memory/heap_file.h"
#include "memory/memory.h"
#include "shm/core_sharing.h"
#include "shm/liveness.h"
#include "transport/published_state.h"

namespace funcol::detail::shm {

// Names a block to every rank: a rank above an offset into that rank's heap.
using Address = uint64_t;
inline constexpr Address kNoAddress = 0;

// What one rank shows to all. Each part has cache lines of its own.
struct RankPage {
  alignas(128) Doorbell bell;
  alignas(128) LivenessLock liveness;
  cpu_set_t cores{};
  std::optional<double> cpu_quota;
  alignas(128) LastSpin last_spin;
  // See SegmentTable.
  alignas(128) std::atomic<int> threads_in_table{0};
  alignas(128) PublishedState state;
};

struct alignas(128) Directory {
  uint64_t world_id = 0;
  // Relaxed: a hint to look at the ranks' states, which order themselves.
  std::atomic<uint64_t> failures{0};
  // The SegmentTable: the segments that some of their members have yet to join, and a stack of the
  // segments that have been removed and not yet freed.
  std::array<std::atomic<Address>, 1024> buckets{};
  std::atomic<Address> retired{kNoAddress};
};

// Whether `rank` must share its cores with more ranks than there are cores, or than the cgroup's
// `quota` has time for.
bool is_oversubscribed(absl::Span<const cpu_set_t> cores_of_ranks, int rank,
                       std::optional<double> quota);

// One rank's view of what a world shares: every rank's heap, and the board, which is a Directory
// followed by a RankPage for each rank. Any thread may call it.
class Host {
 public:
  // A board for rank 0 to hand out.
  static absl::StatusOr<Ref<Memory>> make_board(int size);
  // `board` is an offset into rank 0's heap.
  static absl::StatusOr<std::unique_ptr<Host>> attach(int rank,
                                                      std::vector<std::shared_ptr<HeapFile>> heaps,
                                                      uint64_t board);
  ~Host();

  // The rank among this host's ranks, which are all that the rest of this backend knows of the
  // world.
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(heaps_.size()); }
  Directory& directory() const { return *reinterpret_cast<Directory*>(board_->data()); }
  RankPage& page(int rank) const { return reinterpret_cast<RankPage*>(&directory() + 1)[rank]; }
  const Ref<Memory>& board() const { return board_; }
  // As is_oversubscribed. Every rank gets the same answers.
  bool oversubscribed(int rank) const { return oversubscribed_[rank]; }
  // Works out `oversubscribed`, once all ranks have attached and before any group is made.
  void compare_cores();
  void leave() { liveness_thread_.stop(); }

  HeapFile& heap(int rank) const { return *heaps_[rank]; }
  // kNoAddress for memory that the other ranks cannot reach.
  Address address_of(const Memory* memory) const;
  // For both functions, someone must hold the block for as long as the caller relies on that.
  absl::StatusOr<std::byte*> data_at(Address address) const;
  absl::StatusOr<Ref<Memory>> hold(Address address) const;

 private:
  Host() = default;

  int rank_ = 0;
  std::vector<bool> oversubscribed_;
  std::vector<std::shared_ptr<HeapFile>> heaps_;
  Ref<Memory> board_;
  LivenessThread liveness_thread_;
};

}  // namespace funcol::detail::shm
