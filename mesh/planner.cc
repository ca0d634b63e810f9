#include "planner.h"

#include <algorithm>
#include <utility>

#include "base/standard_arithmetic.h"

namespace funcol::detail {
namespace {

using StepKind = PlanStep::Kind;
using Legs = std::vector<Leg>;

// By PlanStep::Kind. A local step is an all-to-all in a group of one.
constexpr std::pair<const char*, Pattern> kStepKinds[] = {
    {"local", Pattern::kAllToAll},       {"all_gather", Pattern::kAllGather},
    {"all_to_all", Pattern::kAllToAll},  {"reduce_scatter", Pattern::kReduceScatter},
    {"all_reduce", Pattern::kAllReduce}, {"scatter", Pattern::kScatter},
    {"broadcast", Pattern::kBroadcast}};

// About what a call's latency is worth: less on one host, and more between GPUs.
constexpr double kBytesPerCall = 64 << 10;

size_t common_prefix(const DimCuts& left, const DimCuts& right) {
  return std::mismatch(left.begin(), left.end(), right.begin(), right.end()).first - left.begin();
}

bool lists_any(const Cuts& cuts, const MeshDims& dims) {
  return std::any_of(dims.begin(), dims.end(), [&](int dim) { return lists(cuts, dim); });
}

// Adds the one collective that turns `from` into `to`, unless each rank can slice for itself. Data
// stays within the cuts that both begin with, and any replica will do.
void add_move(Legs& legs, const Cuts& from, const Cuts& to) {
  MeshDims crossed;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    for (size_t turn = common_prefix(from[dim], to[dim]); turn < from[dim].size(); ++turn) {
      crossed.push_back(from[dim][turn].mesh_dim);
    }
  }
  if (crossed.empty()) return;
  std::sort(crossed.begin(), crossed.end());
  legs.push_back(
      {lists_any(to, crossed) ? StepKind::kAllToAll : StepKind::kAllGather, crossed, from, to});
}

// Adds `first` and its variants to the choices for a plan's first leg. Ranks along `first.group`
// that `first` would leave with the same box may instead each take a part of some dim, which sends
// less but may need a second call.
void add_choices(Legs& choices, const Leg& first, StepKind if_parted) {
  choices.push_back(first);
  MeshDims alike;
  for (const int dim : first.group) {
    if (!lists(first.to, dim)) alike.push_back(dim);
  }
  for (size_t dim = 0; dim < first.to.size() && !alike.empty(); ++dim) {
    Leg& parted = choices.emplace_back(first);
    parted.kind = if_parted;
    for (const int mesh_dim : alike) parted.to[dim].push_back({mesh_dim});
  }
}

// The elements that the busiest rank moves.
double elements_moved(const Leg& leg, const Geometry& geometry) {
  const auto result = static_cast<double>(geometry.largest_volume(leg.to));
  const double ranks = geometry.ranks_along(leg.group);
  if (leg.kind == StepKind::kReduceScatter || leg.kind == StepKind::kScatter) {
    return result * (ranks - 1);
  }
  if (leg.kind == StepKind::kBroadcast) return result;
  return result * (ranks - 1) / ranks * (leg.kind == StepKind::kAllReduce ? 2 : 1);
}

// The cheapest plan that begins with one of `choices` and then moves to `to`. Of plans with equal
// costs, the first wins.
Legs cheapest_plan(const Legs& choices, const LayoutState& to, int64_t element_bytes) {
  // Every rank must choose the same plan.
  const StandardArithmetic arithmetic;
  Legs best;
  double least_cost = 0;
  for (const Leg& first : choices) {
    Legs legs{first};
    add_move(legs, first.to, to.cuts);
    double cost = 0;
    for (const Leg& leg : legs) {
      cost += kBytesPerCall + static_cast<double>(element_bytes) * elements_moved(leg, to.geometry);
    }
    // A byte's margin keeps rounding from deciding between equals.
    if (!best.empty() && cost > least_cost - 1) continue;
    best = std::move(legs);
    least_cost = cost;
  }
  return best;
}

// The cuts after a reduction: `from`, and then the cuts of `to` that can be made on the way.
// Replicas share out the work if that costs nothing later, or else if `replicas_share`.
Cuts cuts_after_reduction(const Cuts& from, const Cuts& to, const MeshDims& reduced,
                          bool replicas_share) {
  Cuts cuts = from;
  for (size_t dim = 0; dim < cuts.size(); ++dim) {
    for (size_t turn = 0; turn < to[dim].size(); ++turn) {
      const Cut& cut = to[dim][turn];
      if (lists(from, cut.mesh_dim)) continue;
      if (cuts[dim].size() == turn && common_prefix(cuts[dim], to[dim]) == turn &&
          !cut.has_sections()) {
        cuts[dim].push_back(cut);
      } else if (replicas_share || lists(reduced, cut.mesh_dim)) {
        cuts[dim].push_back({cut.mesh_dim});
      }
    }
  }
  return cuts;
}

}  // namespace

const char* Leg::name() const { return kStepKinds[static_cast<size_t>(kind)].first; }
Pattern Leg::pattern() const { return kStepKinds[static_cast<size_t>(kind)].second; }

MeshDims partial_only_in(const LayoutState& layout, const LayoutState* other) {
  MeshDims dims;
  for (const int dim : layout.geometry.real_dims()) {
    const Placement& placement = layout.placements[dim];
    if (placement.is_partial() && (other == nullptr || other->placements[dim] != placement)) {
      dims.push_back(dim);
    }
  }
  return dims;
}

std::vector<Leg> plan_between(const LayoutState& from, const LayoutState& to,
                              int64_t element_bytes) {
  const MeshDims reduced = partial_only_in(from, &to);
  if (reduced.empty()) {
    Legs legs;
    add_move(legs, from.cuts, to.cuts);
    return legs;
  }
  Legs choices;
  for (const bool replicas_share : {false, true}) {
    const Cuts cuts = cuts_after_reduction(from.cuts, to.cuts, reduced, replicas_share);
    const StepKind kind =
        lists_any(cuts, reduced) ? StepKind::kReduceScatter : StepKind::kAllReduce;
    add_choices(choices, {kind, reduced, from.cuts, cuts}, StepKind::kReduceScatter);
  }
  return cheapest_plan(choices, to, element_bytes);
}

std::vector<Leg> plan_from_one_rank(const LayoutState& to, int64_t element_bytes) {
  const MeshDims everyone = to.geometry.real_dims();
  if (everyone.empty()) return {};
  Legs choices;
  Cuts cuts = to.cuts;
  for (DimCuts& of_dim : cuts) {
    of_dim.erase(std::ranges::find_if(of_dim, &Cut::has_sections), of_dim.end());
  }
  const StepKind kind = lists_any(cuts, everyone) ? StepKind::kScatter : StepKind::kBroadcast;
  add_choices(choices, {kind, everyone, Cuts(cuts.size()), cuts}, StepKind::kScatter);
  return cheapest_plan(choices, to, element_bytes);
}

}  // namespace funcol::detail
