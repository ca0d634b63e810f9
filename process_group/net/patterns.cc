#include "net/patterns.h"

#include <vector>

namespace funcol::detail::net {
namespace {

// A message is contiguous bytes, so any other piece has a stand-in in scratch memory.
class FlatSide {
 public:
  FlatSide(Schedule& schedule, const Side& side, bool cut)
      : schedule_(schedule), side_(side), chunks_(cut ? schedule.topology().size() : 1) {}

  Chunks chunks() const { return chunks_; }
  Chunk whole() const { return chunks_.front(); }

  void lay_out() {
    for (int part = 0; part < std::ssize(chunks_) && !side_.views().empty(); ++part) {
      const Piece piece = side_.piece(part);
      if (piece.bytes == 0) continue;
      if (piece.is_contiguous()) {
        chunks_[part] = {piece.start(piece.views[0]), piece.bytes, piece.views[0].memory};
      } else {
        chunks_[part] = schedule_.scratch(piece.bytes);
        stand_ins_.push_back(part);
      }
    }
  }
  void read() const {
    for (const int part : stand_ins_) {
      schedule_.copy(side_.piece(part), schedule_.keep(chunks_[part]));
    }
  }
  void write() const {
    for (const int part : stand_ins_) {
      schedule_.copy(schedule_.keep(chunks_[part]), side_.piece(part));
    }
  }

 private:
  Schedule& schedule_;
  const Side& side_;
  std::vector<Chunk> chunks_;
  std::vector<int> stand_ins_;
};

void move_flat(Schedule& schedule, const Transfer& transfer, const FlatSide& input,
               const FlatSide& output) {
  const int size = schedule.topology().size();
  switch (transfer.pattern) {
    case Pattern::kAllReduce:
    case Pattern::kReduce:
    case Pattern::kReduceScatter:
      return reduce_across_hosts(schedule, transfer, input.chunks(), output.whole());
    case Pattern::kAllGather:
      return gather_everywhere(schedule, input.whole(), output.chunks());
    case Pattern::kGather:
      return gather_at(schedule, transfer.root, input.whole(), output.chunks());
    case Pattern::kScatter:
      return swap_pieces(schedule, input.chunks(), only_for(transfer.root, output.whole(), size),
                         schedule.topology().is_local(transfer.root));
    case Pattern::kAllToAll:
      return swap_pieces(schedule, input.chunks(), output.chunks(), true);
    case Pattern::kBroadcast:
      return broadcast_across_hosts(schedule, transfer.root, input.whole(), output.whole());
    case Pattern::kPermute:
      return swap_pieces(schedule, only_for(transfer.destination, input.whole(), size),
                         only_for(transfer.source, output.whole(), size), true);
    case Pattern::kBarrier:
      break;
  }
}

}  // namespace

std::vector<Chunk> only_for(int rank, Chunk chunk, int size) {
  std::vector<Chunk> chunks(size);
  if (rank != kNobody) chunks[rank] = chunk;
  return chunks;
}

void plan_transfer(Schedule& schedule, const Transfer& transfer) {
  const int self = schedule.topology().rank();
  FlatSide input(schedule, transfer.input, cuts_input(transfer.pattern));
  FlatSide output(schedule, transfer.output, cuts_output(transfer.pattern));
  if (!only_root_sends(transfer.pattern) || self == transfer.root) {
    input.lay_out();
  }
  if (transfer.receives(self)) output.lay_out();
  input.read();
  move_flat(schedule, transfer, input, output);
  output.write();
}

}  // namespace funcol::detail::net
