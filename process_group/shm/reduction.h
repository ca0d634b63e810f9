#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/stream.h"
#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// Runs all-reduce, reduce and reduce-scatter. A rank folds its range of every rank's term, in rank
// order, straight into the result. A term in shared memory is read in place. Any other term comes
// from its owner's message, or from its owner's stages (staging buffers) a chunk each round.
//
// In a large all-reduce each rank folds only a share. The ranks then write one shared result if
// they can; otherwise the transfer ends as an all-gather of the shares.
class Reduction {
 public:
  explicit Reduction(Rounds& rounds);

  absl::Status start(Transfer& transfer);
  absl::StatusOr<TransferState> advance();
  // Call once finished. Returns true after turning the transfer into an all-gather still to be run.
  bool continue_as_gather();
  // The staging buffers that other ranks read, or null.
  Memory* stages() const { return stages_.get(); }
  void release() { stages_ = {}; }

 private:
  enum class State : uint8_t { kOpen, kAwaitOpening, kFold, kAwaitChunk, kAwaitClosing };

  struct Range {
    int64_t from;
    int64_t bytes;
  };

  // The bytes that `rank` folds, within each rank's piece for `rank`.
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

  Rounds::Summary opening_;
  // By peer: the term, if read in place, and otherwise an empty view.
  std::vector<View> views_;
  // By rank, for terms that are not read in place: the stages, or the opening message's body.
  std::vector<const std::byte*> chunks_;
  std::vector<const std::byte*> terms_;
  int64_t stage_ = 0;
  // Offsets within this rank's range.
  int64_t round_start_ = 0;
  int64_t folded_ = 0;
};

}  // namespace funcol::detail::shm
