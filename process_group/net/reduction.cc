// Each share of a reduction is finished by one rank, so all ranks get the same bits.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/dtype_dispatch.h"
#include "kernels/conversion.h"
#include "kernels/fold.h"
#include "net/patterns.h"

namespace funcol::detail::net {
namespace {

constexpr int64_t kShareAlignment = 64;
// Up to this length, the number of messages matters more than their bytes.
constexpr int64_t kMostTreeBytes = 32 << 10;
// Shares pass in slabs, which bounds the scratch memory and keeps it in cache.
constexpr int64_t kLargestSlab = 1 << 20;
constexpr int64_t kSmallestSlab = 16 << 10;
constexpr int64_t kBytesOfAllSlabs = 8 << 20;

std::vector<Chunk> cut(Chunk whole, int64_t parts, int64_t each) {
  std::vector<Chunk> pieces;
  pieces.reserve(parts);
  for (int64_t part = 0; part < parts; ++part) pieces.push_back(whole.slice(part * each, each));
  return pieces;
}

std::vector<Chunk> slab_of(Chunks pieces, int64_t from, int64_t bytes) {
  std::vector<Chunk> slab;
  slab.reserve(pieces.size());
  for (const Chunk& piece : pieces) slab.push_back(piece.slice(from, bytes));
  return slab;
}

void fold_into(Schedule& schedule, Chunk output, DType dtype, ReduceOp op, Chunks terms) {
  if (output.bytes == 0) return;
  std::vector<const std::byte*> starts;
  starts.reserve(terms.size());
  for (const Chunk& term : terms) starts.push_back(term.data);
  schedule.compute(
      [=, starts = std::move(starts)] { fold(dtype, op, starts, output.data, output.bytes); });
}

void convert_into(Schedule& schedule, Chunk output, const Conversion& conversion, Chunk input) {
  if (!conversion.changes()) return schedule.copy(input.slice(0, output.bytes), output);
  if (output.bytes == 0) return;
  schedule.compute([=] {
    convert(conversion, input.data, output.data, output.bytes / element_size(conversion.to));
  });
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

bool hosts_are_in_rank_order(const Topology& topology) {
  for (int member = 1; member < topology.size(); ++member) {
    if (topology.host_of(member) < topology.host_of(member - 1)) return false;
  }
  return true;
}

// Partial results are used only where they change nothing but the order of rounding. An integer
// average's sum may not fit any dtype.
bool allows_partials(const Transfer& transfer) {
  return !transfer.reproducible && (!is_integer(transfer.dtype) || transfer.op != ReduceOp::kAvg);
}

// Of two zeros, min and max keep the earlier rank's sign.
bool needs_order(const Transfer& transfer) {
  return is_floating_point(transfer.dtype) && picks_a_term(transfer.op);
}

Way choose_way(const Topology& topology, const Transfer& transfer, Chunks pieces) {
  if (!allows_partials(transfer)) return Way::kInOrder;
  const bool ordered = needs_order(transfer);
  // Partial results that are twice as long as terms must replace more than two to save bytes.
  const int growth = partial_dtype(transfer) == transfer.dtype ? 1 : 2;
  if (growth * topology.hosts() < topology.size() &&
      (!ordered || hosts_are_in_rank_order(topology))) {
    return Way::kByHost;
  }
  return growth == 1 && !ordered && suits_ring(topology, pieces) ? Way::kRing : Way::kInOrder;
}

// Gives each rank the fold of all ranks' pieces for it, a slab at a time.
class SlabReducer {
 public:
  SlabReducer(Schedule& schedule, const Transfer& transfer, Chunks pieces)
      : schedule_(schedule),
        topology_(schedule.topology()),
        dtype_(transfer.dtype),
        op_(transfer.op),
        way_(choose_way(topology_, transfer, pieces)),
        partial_dtype_(way_ == Way::kInOrder ? dtype_ : partial_dtype(transfer)),
        growth_(element_size(partial_dtype_) / element_size(dtype_)) {}

  // Gives the slab's length.
  int64_t prepare(int64_t longest_piece) {
    const int64_t roomiest =
        std::clamp(kBytesOfAllSlabs / topology_.size(), kSmallestSlab, kLargestSlab);
    const int64_t slab = round_up(std::min(longest_piece, roomiest / growth_), kShareAlignment);
    if (way_ == Way::kByHost && (topology_.shares_host() || growth_ > 1)) {
      turns_ = carrying_turns(topology_);
    }
    const int64_t terms = way_ == Way::kRing     ? 2
                          : way_ == Way::kByHost ? topology_.hosts()
                                                 : topology_.size();
    // Each conversion that follows the last fold reads a slab of its own.
    const int64_t conversions =
        way_ == Way::kInOrder ? 0 : (op_ == ReduceOp::kAvg ? 1 : 0) + (growth_ > 1 ? 1 : 0);
    terms_ = scratch_slabs(terms, slab * growth_);
    host_sums_ = scratch_slabs(std::ssize(turns_), slab * growth_);
    totals_ = scratch_slabs(conversions, slab * growth_);
    return slab;
  }

  void reduce(Chunks inputs, Chunk output) {
    if (way_ == Way::kInOrder) return reduce_in_order(inputs, output);
    const ReduceOp op = op_ == ReduceOp::kAvg ? ReduceOp::kSum : op_;
    const Chunk total = totals_.empty() ? output : totals_[0].slice(0, output.bytes * growth_);
    way_ == Way::kRing ? reduce_round_ring(op, inputs, total) : reduce_by_host(op, inputs, total);
    if (op_ == ReduceOp::kAvg) {
      const Conversion division{partial_dtype_, partial_dtype_, Conversion::Share::kQuotient,
                                topology_.size()};
      convert_into(schedule_, growth_ > 1 ? totals_.back().slice(0, total.bytes) : output, division,
                   total);
    }
    if (growth_ > 1) convert_into(schedule_, output, {partial_dtype_, dtype_}, totals_.back());
  }

 private:
  std::vector<Chunk> scratch_slabs(int64_t count, int64_t bytes) {
    const Chunk all = schedule_.scratch(count * bytes);
    return cut(all, count, bytes);
  }

  void reduce_in_order(Chunks inputs, Chunk output) {
    std::vector<Chunk> terms = slab_of(terms_, 0, output.bytes);
    terms[topology_.rank()] = inputs[topology_.rank()];
    swap_pieces(schedule_, inputs, terms, true);
    fold_into(schedule_, output, dtype_, op_, terms);
  }

  void reduce_round_ring(ReduceOp op, Chunks inputs, Chunk output) {
    Chunk sum = inputs[topology_.behind(1)];
    for (int step = 2; step <= topology_.size(); ++step) {
      const Chunk own = inputs[topology_.behind(step)];
      const Chunk received = terms_[step % 2].slice(0, own.bytes);
      schedule_.send(topology_.behind(-1), sum);
      schedule_.receive(topology_.behind(1), received);
      schedule_.wait();
      sum = step == topology_.size() ? output : received;
      fold_into(schedule_, sum, dtype_, op, {received, own});
    }
  }

  void reduce_by_host(ReduceOp op, Chunks inputs, Chunk output) {
    const int self = topology_.rank();
    std::vector<Chunk> terms = slab_of(terms_, 0, output.bytes);
    const auto hand_over = [&](int member, Chunk sum) {
      if (member == self) {
        terms[topology_.own_host()] = sum;
      } else if (member != kNobody) {
        schedule_.send(member, sum);
      }
    };
    // A rank that is alone on its host sends its terms as they are, unless they must be widened.
    for (int member = 0; member < topology_.size() && turns_.empty(); ++member) {
      hand_over(member, inputs[member]);
    }
    for (size_t turn = 0; turn < turns_.size(); ++turn) {
      const int member = turns_[turn][topology_.local_rank(self)];
      const Chunk sum =
          host_sums_[turn].slice(0, member == kNobody ? 0 : inputs[member].bytes * growth_);
      reduce_within_host(op, inputs, turns_[turn], sum);
      hand_over(member, sum);
    }
    for (int host = 0; host < topology_.hosts(); ++host) {
      if (host != topology_.own_host())
        schedule_.receive(topology_.carrier(host, self), terms[host]);
    }
    schedule_.wait();
    fold_into(schedule_, output, partial_dtype_, op, terms);
  }

  // Each of this host's ranks gets the host's partial result for its one of `members`.
  void reduce_within_host(ReduceOp op, Chunks inputs, absl::Span<const int> members, Chunk sum) {
    const Conversion widening{dtype_, partial_dtype_};
    if (!topology_.shares_host()) return convert_into(schedule_, sum, widening, inputs[members[0]]);
    Transfer& local = schedule_.add_local(Pattern::kReduceScatter);
    local.dtype = partial_dtype_;
    local.op = op;
    for (const int member : members) {
      View term = member == kNobody ? View() : inputs[member].view();
      term.convert(widening);
      local.input.add_listed(std::move(term));
    }
    local.output.add(sum.view());
  }

  Schedule& schedule_;
  const Topology& topology_;
  DType dtype_;
  ReduceOp op_;
  Way way_;
  DType partial_dtype_;
  // How many times longer a partial result is than a term.
  int64_t growth_;
  std::vector<std::vector<int>> turns_;
  std::vector<Chunk> terms_;
  std::vector<Chunk> host_sums_;
  std::vector<Chunk> totals_;
};

// For a reduction that is too short to cut into shares: up a binomial tree of hosts, and for an
// all-reduce down again. Terms meet in the order of the hosts.
void reduce_up_tree(Schedule& schedule, const Transfer& transfer, Chunk input, Chunk output) {
  const Topology& topology = schedule.topology();
  const DType partial = partial_dtype(transfer);
  const Conversion widening{transfer.dtype, partial};
  const ReduceOp op = transfer.op == ReduceOp::kAvg ? ReduceOp::kSum : transfer.op;
  const bool leads = topology.local_rank(topology.rank()) == 0;
  View term = input.view();
  term.convert(widening);
  const Chunk sum = schedule.scratch(leads ? term.bytes : 0);
  const Chunk other = schedule.scratch(sum.bytes);
  if (topology.shares_host()) {
    Transfer& local = schedule.add_local(Pattern::kReduce);
    local.dtype = partial;
    local.op = op;
    local.input.add(std::move(term));
    if (leads) local.output.add(sum.view());
  } else {
    convert_into(schedule, sum, widening, input);
  }
  const int own = topology.own_host();
  for (int reach = 1; leads && reach < topology.hosts(); reach *= 2) {
    if (own % (2 * reach) != 0) {
      schedule.send(topology.leader_of(own - reach), sum);
      break;
    }
    if (own + reach >= topology.hosts()) continue;
    schedule.receive(topology.leader_of(own + reach), other);
    schedule.wait();
    fold_into(schedule, sum, partial, op, {sum, other});
  }
  Chunk result;
  if (topology.rank() == 0) {
    const bool averages = transfer.op == ReduceOp::kAvg;
    if (averages) {
      convert_into(schedule, other,
                   {partial, partial, Conversion::Share::kQuotient, topology.size()}, sum);
    }
    result = (averages ? sum : other).slice(0, input.bytes);
    convert_into(schedule, result, {partial, transfer.dtype}, averages ? other : sum);
  }
  if (transfer.pattern == Pattern::kAllReduce)
    return broadcast_across_hosts(schedule, 0, result, output);
  swap_pieces(schedule, only_for(transfer.root, result, topology.size()),
              only_for(0, output, topology.size()),
              topology.own_host() == 0 && topology.is_local(transfer.root));
}

}  // namespace

void reduce_across_hosts(Schedule& schedule, const Transfer& transfer, Chunks inputs,
                         Chunk output) {
  const int self = schedule.topology().rank();
  const int size = schedule.topology().size();
  const bool scatters = transfer.pattern == Pattern::kReduceScatter;
  if (!scatters && schedule.topology().hosts() > 2 && inputs[0].bytes <= kMostTreeBytes &&
      allows_partials(transfer) &&
      (!needs_order(transfer) || hosts_are_in_rank_order(schedule.topology()))) {
    return reduce_up_tree(schedule, transfer, inputs[0], output);
  }
  const int64_t share = round_up(divide_up<int64_t>(inputs[0].bytes, size), kShareAlignment);
  const std::vector<Chunk> pieces =
      scatters ? std::vector(inputs.begin(), inputs.end()) : cut(inputs[0], size, share);
  const std::vector<Chunk> results = cut(scatters ? Chunk() : output, size, share);
  const int64_t longest = std::ranges::max(pieces, {}, &Chunk::bytes).bytes;

  SlabReducer reducer(schedule, transfer, pieces);
  const int64_t slab = reducer.prepare(longest);
  const bool receives = transfer.receives(self);
  const Chunk for_root = schedule.scratch(receives ? 0 : slab);
  for (int64_t from = 0; from < longest; from += slab) {
    const std::vector<Chunk> terms = slab_of(pieces, from, slab);
    const Chunk folded = receives ? (scatters ? output : results[self]).slice(from, slab)
                                  : for_root.slice(0, terms[self].bytes);
    reducer.reduce(terms, folded);
    if (scatters) continue;
    const std::vector<Chunk> places = slab_of(results, from, slab);
    transfer.pattern == Pattern::kAllReduce ? gather_everywhere(schedule, folded, places)
                                            : gather_at(schedule, transfer.root, folded, places);
  }
}

}  // namespace funcol::detail::net
