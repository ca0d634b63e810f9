// Each share of a reduction is finished by one rank, so all ranks get the same bits.
#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "gloo/patterns.h"
#include "kernels/copy.h"
#include "kernels/fold.h"

namespace funcol::detail::net {
namespace {

constexpr int64_t kShareAlignment = 64;
// Up to this many bytes of all ranks' terms, a rank gathers them all, which saves a round.
constexpr int64_t kGatheredTermsBytes = 64 << 10;
// Shares pass in slabs, which bounds the scratch memory and keeps it in cache.
constexpr int64_t kLargestSlab = 1 << 20;
constexpr int64_t kSmallestSlab = 16 << 10;
constexpr int64_t kBytesOfAllSlabs = 8 << 20;

std::vector<Stretch> cut(Stretch whole, int64_t parts, int64_t each) {
  std::vector<Stretch> pieces;
  pieces.reserve(parts);
  for (int64_t part = 0; part < parts; ++part) pieces.push_back(whole.slice(part * each, each));
  return pieces;
}

std::vector<Stretch> slab_of(Stretches pieces, int64_t from, int64_t bytes) {
  std::vector<Stretch> slab;
  slab.reserve(pieces.size());
  for (const Stretch& piece : pieces) slab.push_back(piece.slice(from, bytes));
  return slab;
}

void fold_into(Stretch output, DType dtype, ReduceOp op, Stretches terms) {
  std::vector<const std::byte*> starts;
  starts.reserve(terms.size());
  for (const Stretch& term : terms) starts.push_back(term.data);
  if (output.bytes > 0) fold(dtype, op, starts, output.data, output.bytes);
}

enum class Way : uint8_t {
  kInOrder,  // A rank gets all terms of its share, and folds them as shared memory does.
  kByHost,   // It gets one sum from each host.
  kRing,     // Each rank adds its term to a running sum.
};

Way choose_way(const Crew& crew, const Transfer& transfer, Stretches pieces) {
  // A partial float16 sum may overflow where the average would not.
  if (transfer.reproducible ||
      (transfer.dtype == DType::kFloat16 && transfer.op == ReduceOp::kAvg)) {
    return Way::kInOrder;
  }
  if (crew.hosts() < crew.size()) return Way::kByHost;
  // A ring would round 16-bit floats at each rank, and saves no bytes.
  return suits_ring(crew, pieces) && element_size(transfer.dtype) != 2 ? Way::kRing : Way::kInOrder;
}

// Gives each rank the fold of all ranks' pieces for it, a slab at a time.
class SlabReducer {
 public:
  SlabReducer(Courier& courier, const Transfer& transfer, Stretches pieces)
      : courier_(courier),
        crew_(courier.crew()),
        dtype_(transfer.dtype),
        op_(transfer.op),
        way_(choose_way(crew_, transfer, pieces)) {}

  // Gives the slab's length.
  absl::StatusOr<int64_t> prepare(int64_t longest_piece) {
    const int64_t slab =
        std::min(round_up(longest_piece, kShareAlignment),
                 std::clamp(round_up(kBytesOfAllSlabs / crew_.size(), kShareAlignment),
                            kSmallestSlab, kLargestSlab));
    if (way_ == Way::kByHost && crew_.has_neighbours()) turns_ = carrying_turns(crew_);
    const int64_t terms = way_ == Way::kRing     ? 2
                          : way_ == Way::kByHost ? crew_.hosts()
                                                 : crew_.size();
    FUNCOL_ASSIGN_OR_RETURN(const Stretch for_terms, courier_.scratch(terms * slab));
    FUNCOL_ASSIGN_OR_RETURN(const Stretch for_sums, courier_.scratch(std::ssize(turns_) * slab));
    terms_ = cut(for_terms, terms, slab);
    host_sums_ = cut(for_sums, std::ssize(turns_), slab);
    return slab;
  }

  absl::Status reduce(Stretches inputs, Stretch output) {
    if (way_ == Way::kInOrder) return reduce_in_order(inputs, output);
    const ReduceOp op = op_ == ReduceOp::kAvg ? ReduceOp::kSum : op_;
    FUNCOL_RETURN_IF_ERROR(way_ == Way::kRing ? reduce_round_ring(op, inputs, output)
                                              : reduce_by_host(op, inputs, output));
    if (op_ == ReduceOp::kAvg && output.bytes > 0) {
      View quotients = output.view();
      quotients.convert({dtype_, dtype_, Conversion::Share::kQuotient, crew_.size()});
      pack(Piece::of(quotients), 0, output.bytes, output.data);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status reduce_in_order(Stretches inputs, Stretch output) {
    std::vector<Stretch> terms = slab_of(terms_, 0, output.bytes);
    terms[crew_.rank()] = inputs[crew_.rank()];
    FUNCOL_RETURN_IF_ERROR(swap_pieces(courier_, inputs, terms, true));
    fold_into(output, dtype_, op_, terms);
    return absl::OkStatus();
  }

  absl::Status reduce_round_ring(ReduceOp op, Stretches inputs, Stretch output) {
    Stretch sum = inputs[crew_.behind(1)];
    for (int step = 2; step <= crew_.size(); ++step) {
      const Stretch own = inputs[crew_.behind(step)];
      const Stretch received = terms_[step % 2].slice(0, own.bytes);
      courier_.send(crew_.behind(-1), sum);
      courier_.recv(crew_.behind(1), received);
      FUNCOL_RETURN_IF_ERROR(courier_.deliver());
      sum = step == crew_.size() ? output : received;
      fold_into(sum, dtype_, op, {received, own});
    }
    return absl::OkStatus();
  }

  absl::Status reduce_by_host(ReduceOp op, Stretches inputs, Stretch output) {
    const int self = crew_.rank();
    std::vector<Stretch> terms = slab_of(terms_, 0, output.bytes);
    const auto hand_over = [&](int member, Stretch sum) {
      if (member == self) {
        terms[crew_.own_host()] = sum;
      } else if (member != kNobody) {
        courier_.send(member, sum);
      }
    };
    for (int member = 0; member < crew_.size() && !crew_.has_neighbours(); ++member) {
      hand_over(member, inputs[member]);
    }
    for (size_t turn = 0; turn < turns_.size(); ++turn) {
      Transfer& local = courier_.draft(Pattern::kReduceScatter);
      local.dtype = dtype_;
      local.op = op;
      for (const int member : turns_[turn]) {
        local.input.add_listed(member == kNobody ? View() : inputs[member].view());
      }
      const int place = crew_.place_of(self);
      const Stretch sum = host_sums_[turn].slice(0, local.input.piece(place).bytes);
      local.output.add(sum.view());
      FUNCOL_RETURN_IF_ERROR(courier_.run_draft());
      hand_over(turns_[turn][place], sum);
    }
    for (int host = 0; host < crew_.hosts(); ++host) {
      if (host != crew_.own_host()) courier_.recv(crew_.carrier(host, self), terms[host]);
    }
    FUNCOL_RETURN_IF_ERROR(courier_.deliver());
    fold_into(output, dtype_, op, terms);
    return absl::OkStatus();
  }

  Courier& courier_;
  const Crew& crew_;
  DType dtype_;
  ReduceOp op_;
  Way way_;
  std::vector<std::vector<int>> turns_;
  std::vector<Stretch> terms_;
  std::vector<Stretch> host_sums_;
};

absl::Status gather_and_fold(Courier& courier, const Transfer& transfer, Stretch input,
                             Stretch output) {
  const int size = courier.crew().size();
  const int64_t bytes = transfer.receives(courier.crew().rank()) ? input.bytes : 0;
  FUNCOL_ASSIGN_OR_RETURN(const Stretch all, courier.scratch(size * bytes));
  const std::vector<Stretch> terms = cut(all, size, bytes);
  FUNCOL_RETURN_IF_ERROR(transfer.pattern == Pattern::kAllReduce
                             ? gather_everywhere(courier, input, terms)
                             : gather_at(courier, transfer.root, input, terms));
  fold_into(output, transfer.dtype, transfer.op, terms);
  return absl::OkStatus();
}

}  // namespace

absl::Status reduce_across_hosts(Courier& courier, const Transfer& transfer, Stretches inputs,
                                 Stretch output) {
  const int self = courier.crew().rank();
  const int size = courier.crew().size();
  const bool scatters = transfer.pattern == Pattern::kReduceScatter;
  if (!scatters && inputs[0].bytes <= kGatheredTermsBytes / size) {
    return gather_and_fold(courier, transfer, inputs[0], output);
  }
  const int64_t share = round_up(divide_up<int64_t>(inputs[0].bytes, size), kShareAlignment);
  const std::vector<Stretch> pieces =
      scatters ? std::vector(inputs.begin(), inputs.end()) : cut(inputs[0], size, share);
  const std::vector<Stretch> results = cut(scatters ? Stretch() : output, size, share);
  const int64_t longest = std::ranges::max(pieces, {}, &Stretch::bytes).bytes;

  SlabReducer reducer(courier, transfer, pieces);
  FUNCOL_ASSIGN_OR_RETURN(const int64_t slab, reducer.prepare(longest));
  const bool receives = transfer.receives(self);
  FUNCOL_ASSIGN_OR_RETURN(const Stretch for_root, courier.scratch(receives ? 0 : slab));
  for (int64_t from = 0; from < longest; from += slab) {
    const std::vector<Stretch> terms = slab_of(pieces, from, slab);
    const Stretch folded = receives ? (scatters ? output : results[self]).slice(from, slab)
                                    : for_root.slice(0, terms[self].bytes);
    FUNCOL_RETURN_IF_ERROR(reducer.reduce(terms, folded));
    if (scatters) continue;
    const std::vector<Stretch> places = slab_of(results, from, slab);
    FUNCOL_RETURN_IF_ERROR(transfer.pattern == Pattern::kAllReduce
                               ? gather_everywhere(courier, folded, places)
                               : gather_at(courier, transfer.root, folded, places));
  }
  return absl::OkStatus();
}

}  // namespace funcol::detail::net
