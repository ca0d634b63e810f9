#include "net/patterns.h"

#include <vector>

#include "base/status.h"
#include "shm/region.h"

namespace funcol::detail::net {
namespace {

// Gloo takes only contiguous bytes, so any other piece has a stand-in in scratch memory.
class FlatSide {
 public:
  FlatSide(Courier& courier, const Side& side, bool cut)
      : courier_(courier), side_(side), stretches_(cut ? courier.crew().size() : 1) {}

  Stretches stretches() const { return stretches_; }
  Stretch whole() const { return stretches_.front(); }

  absl::Status lay_out() {
    for (int part = 0; part < std::ssize(stretches_) && !side_.views().empty(); ++part) {
      const Piece piece = side_.piece(part);
      if (piece.bytes == 0) continue;
      if (piece.is_contiguous()) {
        stretches_[part] = {piece.start(piece.views[0]), piece.bytes, piece.views[0].memory};
      } else {
        FUNCOL_ASSIGN_OR_RETURN(stretches_[part], courier_.scratch(piece.bytes));
        stand_ins_.push_back(part);
      }
    }
    return absl::OkStatus();
  }
  absl::Status read() const {
    for (const int part : stand_ins_) {
      FUNCOL_RETURN_IF_ERROR(courier_.copy(side_.piece(part), Piece::of(stretches_[part].view())));
    }
    return absl::OkStatus();
  }
  absl::Status write() const {
    for (const int part : stand_ins_) {
      FUNCOL_RETURN_IF_ERROR(courier_.copy(Piece::of(stretches_[part].view()), side_.piece(part)));
    }
    return absl::OkStatus();
  }

 private:
  Courier& courier_;
  const Side& side_;
  std::vector<Stretch> stretches_;
  std::vector<int> stand_ins_;
};

std::vector<Stretch> only_for(int rank, Stretch stretch, int size) {
  std::vector<Stretch> stretches(size);
  if (rank != kNobody) stretches[rank] = stretch;
  return stretches;
}

absl::Status move_flat(Courier& courier, const Transfer& transfer, const FlatSide& input,
                       const FlatSide& output) {
  const int size = courier.crew().size();
  switch (transfer.pattern) {
    case Pattern::kAllReduce:
    case Pattern::kReduce:
    case Pattern::kReduceScatter:
      return reduce_across_hosts(courier, transfer, input.stretches(), output.whole());
    case Pattern::kAllGather:
      return gather_everywhere(courier, input.whole(), output.stretches());
    case Pattern::kGather:
      return gather_at(courier, transfer.root, input.whole(), output.stretches());
    case Pattern::kScatter:
      return swap_pieces(courier, input.stretches(), only_for(transfer.root, output.whole(), size),
                         courier.crew().is_neighbour(transfer.root));
    case Pattern::kAllToAll:
      return swap_pieces(courier, input.stretches(), output.stretches(), true);
    case Pattern::kBroadcast:
      return spread(courier, transfer.root, input.whole(), output.whole());
    case Pattern::kPermute:
      return swap_pieces(courier, only_for(transfer.destination, input.whole(), size),
                         only_for(transfer.source, output.whole(), size), true);
    case Pattern::kBarrier:
      break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status carry_out(Courier& courier, Transfer& transfer) {
  const int self = courier.crew().rank();
  FUNCOL_RETURN_IF_ERROR(shm::provide_result(transfer, self));
  FlatSide input(courier, transfer.input, cuts_input(transfer.pattern));
  FlatSide output(courier, transfer.output, cuts_output(transfer.pattern));
  if (!only_root_sends(transfer.pattern) || self == transfer.root) {
    FUNCOL_RETURN_IF_ERROR(input.lay_out());
  }
  if (transfer.receives(self)) FUNCOL_RETURN_IF_ERROR(output.lay_out());
  FUNCOL_RETURN_IF_ERROR(input.read());
  FUNCOL_RETURN_IF_ERROR(move_flat(courier, transfer, input, output));
  FUNCOL_RETURN_IF_ERROR(courier.agree());
  return output.write();
}

}  // namespace funcol::detail::net
