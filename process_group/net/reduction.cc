// Each share of a reduction is finished by one rank, so all ranks get the same bits.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/conversion.h"
#include "kernels/fold.h"
#include "net/patterns.h"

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

bool picks_a_term(ReduceOp op) { return op == ReduceOp::kMin || op == ReduceOp::kMax; }

// The dtype of partial results. 16-bit floats are rounded only at the end.
DType partial_dtype(const Transfer& transfer) {
  const bool halves = transfer.dtype == DType::kFloat16 || transfer.dtype == DType::kBFloat16;
  return halves && !picks_a_term(transfer.op) ? DType::kFloat32 : transfer.dtype;
}

bool hosts_are_in_rank_order(const Crew& crew) {
  for (int member = 1; member < crew.size(); ++member) {
    if (crew.host_of(member) < crew.host_of(member - 1)) return false;
  }
  return true;
}

// Partial results are used only where they change nothing but the order of rounding.
Way choose_way(const Crew& crew, const Transfer& transfer, Stretches pieces) {
  const bool floats = is_floating_point(transfer.dtype);
  // An integer average's sum may not fit any dtype.
  if (transfer.reproducible || (!floats && transfer.op == ReduceOp::kAvg)) return Way::kInOrder;
  // Of two zeros, min and max keep the earlier rank's sign.
  const bool needs_order = floats && picks_a_term(transfer.op);
  // Partial results that are twice as long as terms must replace more than two to save bytes.
  const int growth = partial_dtype(transfer) == transfer.dtype ? 1 : 2;
  if (growth * crew.hosts() < crew.size() && (!needs_order || hosts_are_in_rank_order(crew))) {
    return Way::kByHost;
  }
  return growth == 1 && !needs_order && suits_ring(crew, pieces) ? Way::kRing : Way::kInOrder;
}

// Gives each rank the fold of all ranks' pieces for it, a slab at a time.
class SlabReducer {
 public:
  SlabReducer(Courier& courier, const Transfer& transfer, Stretches pieces)
      : courier_(courier),
        crew_(courier.crew()),
        dtype_(transfer.dtype),
        op_(transfer.op),
        way_(choose_way(crew_, transfer, pieces)),
        partial_dtype_(way_ == Way::kInOrder ? dtype_ : partial_dtype(transfer)),
        growth_(element_size(partial_dtype_) / element_size(dtype_)) {}

  // Gives the slab's length.
  absl::StatusOr<int64_t> prepare(int64_t longest_piece) {
    const int64_t roomiest =
        std::clamp(kBytesOfAllSlabs / crew_.size(), kSmallestSlab, kLargestSlab);
    const int64_t slab = round_up(std::min(longest_piece, roomiest / growth_), kShareAlignment);
    if (way_ == Way::kByHost && (crew_.has_neighbours() || growth_ > 1)) {
      turns_ = carrying_turns(crew_);
    }
    const int64_t terms = way_ == Way::kRing     ? 2
                          : way_ == Way::kByHost ? crew_.hosts()
                                                 : crew_.size();
    // Each conversion that follows the last fold reads a slab of its own.
    const int64_t conversions =
        way_ == Way::kInOrder ? 0 : (op_ == ReduceOp::kAvg ? 1 : 0) + (growth_ > 1 ? 1 : 0);
    FUNCOL_ASSIGN_OR_RETURN(terms_, scratch_slabs(terms, slab * growth_));
    FUNCOL_ASSIGN_OR_RETURN(host_sums_, scratch_slabs(std::ssize(turns_), slab * growth_));
    FUNCOL_ASSIGN_OR_RETURN(totals_, scratch_slabs(conversions, slab * growth_));
    return slab;
  }

  absl::Status reduce(Stretches inputs, Stretch output) {
    if (way_ == Way::kInOrder) return reduce_in_order(inputs, output);
    const ReduceOp op = op_ == ReduceOp::kAvg ? ReduceOp::kSum : op_;
    const Stretch total = totals_.empty() ? output : totals_[0].slice(0, output.bytes * growth_);
    FUNCOL_RETURN_IF_ERROR(way_ == Way::kRing ? reduce_round_ring(op, inputs, total)
                                              : reduce_by_host(op, inputs, total));
    const int64_t count = output.bytes / element_size(dtype_);
    if (op_ == ReduceOp::kAvg) {
      convert({partial_dtype_, partial_dtype_, Conversion::Share::kQuotient, crew_.size()},
              total.data, growth_ > 1 ? totals_.back().data : output.data, count);
    }
    if (growth_ > 1) convert({partial_dtype_, dtype_}, totals_.back().data, output.data, count);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::vector<Stretch>> scratch_slabs(int64_t count, int64_t bytes) {
    FUNCOL_ASSIGN_OR_RETURN(const Stretch all, courier_.scratch(count * bytes));
    return cut(all, count, bytes);
  }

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
    // A rank that is alone on its host sends its terms as they are, unless they must be widened.
    for (int member = 0; member < crew_.size() && turns_.empty(); ++member) {
      hand_over(member, inputs[member]);
    }
    for (size_t turn = 0; turn < turns_.size(); ++turn) {
      const int member = turns_[turn][crew_.place_of(self)];
      const Stretch sum =
          host_sums_[turn].slice(0, member == kNobody ? 0 : inputs[member].bytes * growth_);
      FUNCOL_RETURN_IF_ERROR(reduce_within_host(op, inputs, turns_[turn], sum));
      hand_over(member, sum);
    }
    for (int host = 0; host < crew_.hosts(); ++host) {
      if (host != crew_.own_host()) courier_.recv(crew_.carrier(host, self), terms[host]);
    }
    FUNCOL_RETURN_IF_ERROR(courier_.deliver());
    fold_into(output, partial_dtype_, op, terms);
    return absl::OkStatus();
  }

  // Each of this host's ranks gets the host's partial result for its one of `members`.
  absl::Status reduce_within_host(ReduceOp op, Stretches inputs, absl::Span<const int> members,
                                  Stretch sum) {
    const Conversion widening{dtype_, partial_dtype_};
    if (!crew_.has_neighbours()) {
      convert(widening, inputs[members[0]].data, sum.data, sum.bytes / element_size(widening.to));
      return absl::OkStatus();
    }
    Transfer& local = courier_.draft(Pattern::kReduceScatter);
    local.dtype = partial_dtype_;
    local.op = op;
    for (const int member : members) {
      View term = member == kNobody ? View() : inputs[member].view();
      term.convert(widening);
      local.input.add_listed(std::move(term));
    }
    local.output.add(sum.view());
    return courier_.run_draft();
  }

  Courier& courier_;
  const Crew& crew_;
  DType dtype_;
  ReduceOp op_;
  Way way_;
  DType partial_dtype_;
  // How many times longer a partial result is than a term.
  int64_t growth_;
  std::vector<std::vector<int>> turns_;
  std::vector<Stretch> terms_;
  std::vector<Stretch> host_sums_;
  std::vector<Stretch> totals_;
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
