#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// Runs a small transfer of any pattern in one round: as in MPI's eager protocol, each rank's
// message carries its data. Works on contiguous memory, so an input that has views is packed first.
class EagerProtocol {
 public:
  explicit EagerProtocol(Rounds& rounds) : rounds_(rounds), terms_(rounds.size()) {}

  // After either start function, the caller must call Rounds::wake_peers.
  void start_flat(Transfer& transfer);
  absl::Status start(Transfer& transfer);
  TransferState advance();

 private:
  // The offset of the piece for `receiver` in the message of `sender`. A message omits the sender's
  // own piece.
  int64_t offset_of(int sender, int receiver) const {
    return (receiver - (receiver > sender ? 1 : 0)) * transfer_->piece_bytes;
  }
  void collect();

  Rounds& rounds_;
  Transfer* transfer_ = nullptr;
  std::vector<const std::byte*> terms_;
  int64_t written_ = 0;
  std::vector<std::byte> input_buffer_;
};

}  // namespace funcol::detail::shm
