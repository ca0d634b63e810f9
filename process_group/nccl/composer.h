#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "nccl/program.h"
#include "transport/transfer.h"

namespace funcol::detail::nccl {

// A rank's place in a communicator. `comm` is null in a group of one rank.
struct CommRank {
  ncclComm_t comm = nullptr;
  int rank = 0;
  int size = 1;
};

// Turns transfers, whose results are already allocated, into a Program. Uses NCCL's own collective
// where NCCL has one, and otherwise sends, receives and our kernels. Both ends skip an empty
// message.
class Composer {
 public:
  using Scratch = absl::FunctionRef<absl::StatusOr<std::byte*>(int64_t bytes)>;

  Composer(const NcclApi& nccl, Program& program, Scratch scratch)
      : nccl_(nccl), first_(program.stages[0]), second_(program.stages[1]), scratch_(scratch) {}

  absl::Status add_collective(const Transfer& transfer, const CommRank& member);
  // One end of a message; `peer` is a rank of the member's communicator.
  absl::Status add_message(const Transfer& transfer, const CommRank& member, int peer);
  // Connects both directions between two ranks, before their first message. NCCL connects the
  // directions that a group needs in one handshake, which fails unless the peer's group needs the
  // same directions.
  absl::Status add_first_contact(const CommRank& member, int peer);

 private:
  // Contiguous memory for a piece whose views have no steps to take. Any other than one dense view
  // is copied to or from scratch memory.
  absl::StatusOr<const std::byte*> flat_input(const Piece& piece);
  absl::StatusOr<std::byte*> flat_output(const Piece& piece);
  void pack_views(const Piece& source, std::byte* flat);
  void unpack_views(const std::byte* flat, const Piece& target);
  void copy(const std::byte* source, std::byte* target, int64_t bytes);
  void send(Program::Stage& stage, const std::byte* data, int64_t bytes, int peer) const;
  void recv(Program::Stage& stage, std::byte* data, int64_t bytes, int peer) const;

  absl::Status add_tensor(const Transfer& transfer, const View* input, const View* output);
  absl::Status add_uneven(const Transfer& transfer);
  void move(const Transfer& transfer, const std::byte* input, std::byte* output, int64_t bytes);

  // The functions below are in composer_reductions.cc. An output is null on a rank that gets no
  // result.
  bool folds_as_one(const Transfer& transfer) const;
  absl::Status add_coalesced_fold(const Transfer& transfer);
  absl::Status add_uneven_reduction(const Transfer& transfer);
  absl::Status reduce(const Transfer& transfer, const std::byte* input, std::byte* output,
                      int64_t bytes);
  void reduce_in_nccl(const Transfer& transfer, Pattern pattern, int root, const std::byte* input,
                      std::byte* output, int64_t bytes);
  absl::Status fold_at(const Transfer& transfer, int root, const std::byte* input,
                       std::byte* output, int64_t bytes);
  absl::Status fold_in_shares(const Transfer& transfer, int root, const std::byte* input,
                              std::byte* output, int64_t bytes);
  void fold(const Transfer& transfer, const std::byte* terms, int term_count, int64_t term_stride,
            std::byte* output, int64_t bytes);

  const NcclApi& nccl_;
  Program::Stage& first_;
  Program::Stage& second_;
  Scratch scratch_;
  CommRank member_;
  // Ends of messages to this rank itself that still lack their other end.
  std::vector<View> own_sends_;
  std::vector<View> own_recvs_;
};

}  // namespace funcol::detail::nccl
