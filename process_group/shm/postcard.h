#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "shm/rounds.h"
#include "transport/backend.h"

namespace funcol::detail::shm {

// A small transfer of any pattern, in one round: each rank's message carries its data. It works on
// flat memory, so an input that has views is first packed.
class Postcard {
 public:
  explicit Postcard(Rounds& rounds) : rounds_(rounds), terms_(rounds.size()) {}

  // Both leave the message for the caller to announce.
  void start_flat(Transfer& transfer) {
    transfer_ = &transfer;
    post();
  }
  absl::Status start(Transfer& transfer);
  TransferState advance();

 private:
  // Where the piece for `receiver` lies in a message of `sender`, which leaves out its own.
  int64_t offset_of(int sender, int receiver) const {
    return (receiver - (receiver > sender ? 1 : 0)) * transfer_->piece_bytes;
  }
  void post();
  void collect();

  Rounds& rounds_;
  Transfer* transfer_ = nullptr;
  std::vector<const std::byte*> terms_;
  int64_t written_ = 0;
  std::vector<std::byte> input_buffer_;
};

}  // namespace funcol::detail::shm
