#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// Runs a small transfer of any pattern in one round: as in MPI's eager protocol, each rank's
// message carries its data.
class EagerProtocol {
 public:
  explicit EagerProtocol(Rounds& rounds) : rounds_(rounds), terms_(rounds.size()) {}

  // After either start function, the caller must call Rounds::wake_peers. `start_flat` is for a
  // transfer that makes its result, and may throw std::bad_alloc.
  absl::Status start_flat(Transfer& transfer);
  absl::Status start(Transfer& transfer);
  TransferState advance();

 private:
  // The offset of the piece for `receiver` in the message of `sender`. A message omits the sender's
  // own piece.
  int64_t offset_of(int sender, int receiver) const {
    return (receiver - (receiver > sender ? 1 : 0)) * transfer_->piece_bytes;
  }
  // Returns where the message's data goes.
  std::byte* begin(Transfer& transfer);
  absl::Status post();
  void collect();

  Rounds& rounds_;
  Transfer* transfer_ = nullptr;
  // By rank, the piece for this rank.
  std::vector<const std::byte*> terms_;
  int64_t written_ = 0;
  // This rank's piece for itself, if the input does not have it in one run.
  std::vector<std::byte> own_piece_;
};

}  // namespace funcol::detail::shm
