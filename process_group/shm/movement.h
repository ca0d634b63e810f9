#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "shm/copy_list.h"
#include "shm/region.h"
#include "shm/relocation.h"
#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// Runs every pattern that moves data without reducing it. Each rank's opening message says where
// its data is. From the messages, both ends of a piece choose the first method that applies:
//   1. Small pieces travel in the opening message itself, and no other round is needed.
//   2. A result that is one whole piece of shared memory aliases that memory, with no copy. A
//      private piece is first relocated to shared memory. If the first round has an offer to help
//      with that, a second round ends the help, and the third has the opening messages.
//   3. The ranks of a large all-gather each write their piece of one result, which all then hold.
//   4. The receiver reads the sender's shared memory.
//   5. The sender writes into the receiver's shared result.
//   6. The piece passes through the sender's messages, a chunk each round.
class Movement {
 public:
  explicit Movement(Rounds& rounds)
      : rounds_(rounds), relocation_(rounds), helper_(rounds), remote_(size_t{2} * rounds.size()) {}

  absl::Status start(Transfer& transfer);
  absl::StatusOr<TransferState> advance();
  void release() {
    relocation_.release();
    helper_.release();
  }

 private:
  enum class State : uint8_t {
    kRelocate,
    kRelocateOffered,
    kHelp,
    kAwaitHelpers,
    kAwaitOpening,
    kCopy,
    kCopyOwn,
    kAwaitChunk
  };

  int parts() const { return cuts_input(transfer_->pattern) ? rounds_.size() : 1; }
  bool sends_to(int peer) const { return transfer_->sends_to(rounds_.rank(), peer); }
  bool receives_from(int peer) const { return transfer_->receives_from(rounds_.rank(), peer); }
  int64_t chunk_bytes() const;
  bool shares_large_gather() const;

  void inspect_input();
  absl::Status start_relocation();
  absl::Status take_up_offer();
  void help();
  absl::Status open();
  void write_inline(std::byte* body) const;
  const std::byte* find_inline(const Slot& message, int sender, int64_t bytes) const;

  absl::StatusOr<TransferState> read_opening();
  absl::StatusOr<TransferState> write_shared_gather();
  absl::Status plan_receive(int peer);
  absl::Status plan_send(int peer);
  absl::Status plan_own_piece();
  TransferState copy_some();
  void post_chunk();
  TransferState copy_own_piece();
  TransferState read_chunk();

  Rounds& rounds_;
  Transfer* transfer_ = nullptr;
  State state_ = State::kAwaitOpening;

  // The bytes for other ranks. A piece that goes to several ranks counts once.
  int64_t outgoing_bytes_ = 0;
  bool any_reachable_ = false;
  // Results may alias the input's block, and the pieces fill most of the block, so an alias keeps
  // little extra memory alive.
  bool lendable_ = false;
  bool inline_ = false;
  bool needs_second_round_ = false;
  Stores stores_ = Stores::kCached;

  Relocation relocation_;
  RelocationHelper helper_;

  // Two views of each peer's memory: the piece that this rank reads, and the piece that it writes.
  std::vector<View> remote_;
  CopyList copies_;
  CopyList own_copy_;
  std::vector<int> chunks_to_;
  std::vector<int> chunks_from_;
  int64_t chunk_start_ = 0;
};

}  // namespace funcol::detail::shm
