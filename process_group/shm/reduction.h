#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/stream.h"
#include "shm/pusher.h"
#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// All-reduce, reduce and reduce-scatter. A rank folds its range of everyone's terms, in rank order,
// straight into the result. It reads a term where it lies if that is shared memory, and otherwise
// from its owner's message or stages, a chunk each round.
//
// In a large all-reduce each rank folds only a share. The ranks then write one result between them
// if they can; if not, the transfer ends as an all-gather of the shares.
class Reduction {
 public:
  explicit Reduction(Rounds& rounds);

  absl::Status start(Transfer& transfer);
  absl::StatusOr<TransferState> advance();
  // Once finished: true if it has turned the transfer into the all-gather that remains to be done.
  bool continue_as_gather();
  // Null, or memory of its own that other ranks read.
  Memory* stages() const { return stages_.get(); }
  void release() { stages_ = {}; }

 private:
  enum class State : uint8_t { kOpen, kAwaitOpening, kFold, kAwaitChunk, kAwaitClosing };

  struct Range {
    int64_t from;
    int64_t bytes;
  };

  // Which bytes `rank` folds, of each rank's piece for it.
  Range range_of(int rank) const;
  // Where this round's chunk for `rank` lies, in a message or in the stages.
  int64_t chunk_offset(int rank) const {
    return (stage_ * parts_ + (parts_ == 1 ? 0 : rank)) * chunk_;
  }

  absl::Status open();
  void pack_chunks();
  absl::StatusOr<TransferState> read_opening();
  TransferState fold_some();
  void fold_into(std::byte* out, int64_t bytes);
  TransferState end_round();

  Rounds& rounds_;
  Transfer* transfer_ = nullptr;
  State state_ = State::kOpen;

  int64_t piece_bytes_ = 0;
  // The longest range, and how many different ranges or pieces the ranks fold.
  int64_t longest_ = 0;
  int parts_ = 1;
  bool split_ = false;
  int64_t chunk_ = 0;
  bool in_place_ = false;
  bool reads_own_input_ = false;
  Stores stores_ = Stores::kCached;
  Ref<Memory> stages_;
  Pusher pusher_;

  Rounds::Tally opening_;
  // Of the terms that are read in place; empty for the rest.
  std::vector<View> views_;
  // Of the rest: the stages, or the opening message.
  std::vector<const std::byte*> chunks_;
  std::vector<const std::byte*> terms_;
  int64_t stage_ = 0;
  // Within this rank's range.
  int64_t round_start_ = 0;
  int64_t folded_ = 0;
};

}  // namespace funcol::detail::shm
