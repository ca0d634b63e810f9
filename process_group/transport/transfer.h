// What a backend is asked to do. It knows bytes and ranks; shapes, checks and messages stay above.
#pragma once

#include <absl/types/span.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/device.h"
#include "funcol/process_group/reduce_op.h"
#include "kernels/view.h"
#include "memory/memory.h"

namespace funcol::detail {

// "Cut" marks a side with a piece for each rank; any other side is whole.
enum class Pattern : uint8_t {
  kBarrier,
  kAllReduce,
  kReduce,
  kReduceScatter,  // The input is cut.
  kAllGather,      // The output is cut.
  kGather,         // The output is cut.
  kScatter,        // The input is cut.
  kAllToAll,       // Both are cut.
  kBroadcast,
  kPermute,  // To one rank and from one rank, either of which may be nobody.
};
// kPermute must stay the last.
inline constexpr size_t kPatterns = static_cast<size_t>(Pattern::kPermute) + 1;

constexpr bool reduces(Pattern pattern) {
  return pattern == Pattern::kAllReduce || pattern == Pattern::kReduce ||
         pattern == Pattern::kReduceScatter;
}
constexpr bool cuts_input(Pattern pattern) {
  return pattern == Pattern::kReduceScatter || pattern == Pattern::kScatter ||
         pattern == Pattern::kAllToAll;
}
constexpr bool cuts_output(Pattern pattern) {
  return pattern == Pattern::kAllGather || pattern == Pattern::kGather ||
         pattern == Pattern::kAllToAll;
}
constexpr bool only_root_sends(Pattern pattern) {
  return pattern == Pattern::kScatter || pattern == Pattern::kBroadcast;
}
constexpr bool has_one_source(Pattern pattern) {
  return only_root_sends(pattern) || pattern == Pattern::kPermute;
}
constexpr bool only_root_receives(Pattern pattern) {
  return pattern == Pattern::kReduce || pattern == Pattern::kGather;
}
constexpr bool has_root(Pattern pattern) {
  return only_root_sends(pattern) || only_root_receives(pattern);
}

// What a rank sends in an all-reduce of `bytes`, counted as a reduce-scatter and an all-gather.
constexpr int64_t all_reduce_bytes(int64_t bytes, int64_t ranks) {
  return 2 * (bytes - bytes / ranks);
}

inline constexpr int kNobody = -1;

inline std::vector<int> all_ranks(size_t count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// A rank's input or output.
class Side {
 public:
  // A view that every rank's piece includes, moved on by that many steps. Coalesced calls add many.
  void add(View view) {
    bytes_ += view.bytes;
    views_.push_back(std::move(view));
  }
  // As `add` of a contiguous view, at a fraction of the cost.
  void add_run(std::byte* base, int64_t offset, int64_t bytes, Memory* memory, int64_t step = 0) {
    bytes_ += bytes;
    set_run(views_.emplace_back(), base, offset, bytes, memory).step = step;
  }
  // The next rank's piece, where pieces are unlike each other.
  void add_listed(View view) {
    listed_.push_back({views_.size(), 1, view.bytes});
    views_.push_back(std::move(view));
  }
  // Lengthens the piece that was listed last. A piece has an empty view only if it has no other.
  void extend_listed(View view) {
    if (view.bytes == 0) return;
    ListedPiece& last = listed_.back();
    if (std::exchange(last.bytes, last.bytes + view.bytes) == 0) {
      views_.back() = std::move(view);
    } else {
      views_.push_back(std::move(view));
      ++last.count;
    }
  }
  // As `extend_listed` of a contiguous view, at a fraction of the cost.
  void extend_listed_run(std::byte* base, int64_t offset, int64_t bytes, Memory* memory) {
    if (bytes == 0) return;
    ListedPiece& last = listed_.back();
    if (std::exchange(last.bytes, last.bytes + bytes) == 0) {
      views_.pop_back();
    } else {
      ++last.count;
    }
    set_run(views_.emplace_back(), base, offset, bytes, memory);
  }
  void clear() {
    views_.clear();
    listed_.clear();
    bytes_ = 0;
  }

  bool listed() const { return !listed_.empty(); }
  absl::Span<const View> views() const { return views_; }
  // The views' lengths must stay as they are.
  absl::Span<View> mutable_views() { return absl::MakeSpan(views_); }
  Piece piece(int rank) const {
    if (!listed()) return {views_, rank, bytes_};
    const ListedPiece& piece = listed_[rank];
    return {{&views_[piece.first], piece.count}, 0, piece.bytes};
  }

 private:
  // A range of `views_`.
  struct ListedPiece {
    size_t first;
    size_t count;
    int64_t bytes;
  };

  static View& set_run(View& view, std::byte* base, int64_t offset, int64_t bytes, Memory* memory) {
    view.base = base;
    view.offset = offset;
    view.bytes = view.run = bytes;
    view.memory = memory;
    return view;
  }

  std::vector<View> views_;
  std::vector<ListedPiece> listed_;
  int64_t bytes_ = 0;
};

// One movement of data among a channel's ranks. The two ends of each piece agree on its length: the
// fingerprint vouches for that, or an earlier transfer of the same call has checked it.
struct Transfer {
  // Begins the description of a transfer. The call's fingerprint and options stay.
  void reset(Pattern next) {
    pattern = next;
    input.clear();
    output.clear();
    message = uneven = makes_result = false;
    piece_bytes = result_bytes = 0;
    result = {};
    flat_input = result_data = nullptr;
  }

  // For a pattern that `has_one_source`.
  int sole_source() const { return pattern == Pattern::kPermute ? source : root; }
  bool sends_to(int self, int peer) const {
    if (pattern == Pattern::kPermute) return peer == destination;
    return connects(self, peer);
  }
  // For a rank that has an input.
  bool sends_to_others(int self) const {
    if (pattern == Pattern::kPermute) return destination != self && destination != kNobody;
    return !only_root_receives(pattern) || self != root;
  }
  bool receives_from(int self, int peer) const {
    if (pattern == Pattern::kPermute) return peer == source;
    return connects(peer, self);
  }
  bool receives(int self) const {
    if (pattern == Pattern::kPermute) return source != kNobody;
    return connects(root, self);
  }

  // What this rank sends to others, counting a piece once for each rank that gets it.
  int64_t bytes_sent(int self, int ranks) const {
    if (input.views().empty()) return 0;
    if (pattern == Pattern::kAllReduce) return all_reduce_bytes(input.piece(0).bytes, ranks);
    if (message) return input.piece(0).bytes;
    int64_t bytes = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer != self && sends_to(self, peer)) bytes += input.piece(peer).bytes;
    }
    return bytes;
  }

  // For kPermute on a channel of one pair.
  void set_message_ends(bool sending) {
    message = pattern == Pattern::kPermute;
    destination = sending ? 1 : kNobody;
    source = sending ? kNobody : 0;
  }
  // Places `bytes` next in the result, and returns their offset there.
  int64_t reserve(int64_t bytes) {
    makes_result = true;
    // A sum that would overflow is more than any allocator gives.
    return std::exchange(result_bytes, result_bytes + std::min(bytes, INT64_MAX - result_bytes));
  }
  void set_result(Ref<Memory> memory, std::byte* data) {
    result = std::move(memory);
    result_data = data;
    for (View& view : output.mutable_views()) {
      view.memory = result.get();
      view.base = data;
    }
  }

  // Ranks whose fingerprints differ move nothing.
  uint64_t fingerprint = 0;
  Device device;
  bool check_first = false;
  bool reproducible = false;
  bool native = false;

  Pattern pattern = Pattern::kBarrier;
  DType dtype = DType::kUInt8;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  int destination = kNobody;
  int source = kNobody;
  // `destination` and `source` are ends of a pair, and not ranks of the group.
  bool message = false;
  // Whether pieces may differ in length. The same on all ranks.
  bool uneven = false;
  // If not 0, the same on all ranks: the length of every piece. The output is then in
  // `result_data`, which is null on a rank that has no output.
  int64_t piece_bytes = 0;
  // In place of the sides, for Channel::start_flat: all of this rank's pieces, one after another,
  // or null if it has none. The result's pieces then lie one after another too.
  const std::byte* flat_input = nullptr;
  // A side is empty on a rank that does not use it. A reduction's output is contiguous, and its
  // `dtype` is that of the input's stream.
  Side input;
  Side output;

  // The same on all ranks. If set, the output's views are offsets into `result_bytes` of memory
  // that the backend provides, through `set_result`, on each rank that receives. That memory is
  // immutable afterwards, so it may be shared with other ranks or be a sender's input.
  bool makes_result = false;
  int64_t result_bytes = 0;
  // If set, results must come from this allocator.
  std::shared_ptr<Allocator> allocator;
  Ref<Memory> result;
  std::byte* result_data = nullptr;

 private:
  bool connects(int from, int to) const {
    if (only_root_sends(pattern)) return from == root;
    if (only_root_receives(pattern)) return to == root;
    return pattern != Pattern::kBarrier;
  }
};

}  // namespace funcol::detail
