#include "planner.h"

#include <algorithm>
#include <utility>

namespace funcol::detail {
namespace {

using StepKind = PlanStep::Kind;
using Legs = std::vector<Leg>;

// About what a call's latency is worth: less on one host, and more between GPUs.
constexpr double kBytesPerCall = 64 << 10;

size_t common_prefix(const MeshDims& left, const MeshDims& right) {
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
    crossed.insert(crossed.end(), from[dim].begin() + common_prefix(from[dim], to[dim]),
                   from[dim].end());
  }
  if (crossed.empty()) return;
  std::sort(crossed.begin(), crossed.end());
  legs.push_back(
      {lists_any(to, crossed) ? StepKind::kAllToAll : StepKind::kAllGather, crossed, from, to});
}

MeshDims unlisted(const Cuts& cuts, const MeshDims& dims) {
  MeshDims rest;
  for (const int dim : dims) {
    if (!lists(cuts, dim)) rest.push_back(dim);
  }
  return rest;
}

// Keeps the cheapest of the plans offered, and the first among plans of equal cost.
class Chooser {
 public:
  Chooser(const Geometry& geometry, int64_t element_bytes)
      : geometry_(geometry), element_bytes_(static_cast<double>(element_bytes)) {}

  // Offers `first` followed by a move to `target`. Ranks along `first.group` that `first` would
  // leave with the same box may instead each take a part, which sends less but may need that second
  // call.
  void offer_ways(const Leg& first, StepKind if_parted, const Cuts& target) {
    offer(first, target);
    const MeshDims alike = unlisted(first.to, first.group);
    for (size_t dim = 0; dim < target.size() && !alike.empty(); ++dim) {
      Leg parted = first;
      parted.kind = if_parted;
      parted.to[dim].insert(parted.to[dim].end(), alike.begin(), alike.end());
      offer(parted, target);
    }
  }

  Legs take() { return std::move(best_); }

 private:
  void offer(const Leg& first, const Cuts& target) {
    Legs legs{first};
    add_move(legs, first.to, target);
    double cost = 0;
    for (const Leg& leg : legs) cost += kBytesPerCall + element_bytes_ * elements_moved(leg);
    // A byte's margin keeps rounding from deciding between equals.
    if (!best_.empty() && cost > least_cost_ - 1) return;
    best_ = std::move(legs);
    least_cost_ = cost;
  }

  // The elements that the busiest rank moves.
  double elements_moved(const Leg& leg) const {
    const auto result = static_cast<double>(geometry_.largest_volume(leg.to));
    const double ranks = geometry_.ranks_along(leg.group);
    if (leg.kind == StepKind::kReduceScatter || leg.kind == StepKind::kScatter) {
      return result * (ranks - 1);
    }
    if (leg.kind == StepKind::kBroadcast) return result;
    return result * (ranks - 1) / ranks * (leg.kind == StepKind::kAllReduce ? 2 : 1);
  }

  const Geometry& geometry_;
  double element_bytes_;
  Legs best_;
  double least_cost_ = 0;
};

// The cuts after a reduction: `from`, and then those of `to` that can be made on the way. Replicas
// share out the work if that costs nothing later, or else if `replicas_share`.
Cuts cuts_after_reduction(const Cuts& from, const Cuts& to, const MeshDims& reduced,
                          bool replicas_share) {
  Cuts cuts = from;
  for (size_t dim = 0; dim < cuts.size(); ++dim) {
    for (size_t turn = 0; turn < to[dim].size(); ++turn) {
      const int mesh_dim = to[dim][turn];
      if (lists(from, mesh_dim)) continue;
      const bool lasts = cuts[dim].size() == turn && common_prefix(cuts[dim], to[dim]) == turn;
      if (lasts || replicas_share || lists(reduced, mesh_dim)) cuts[dim].push_back(mesh_dim);
    }
  }
  return cuts;
}

}  // namespace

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
  Chooser chooser(from.geometry, element_bytes);
  for (const bool replicas_share : {false, true}) {
    const Cuts cuts = cuts_after_reduction(from.cuts, to.cuts, reduced, replicas_share);
    const StepKind kind =
        lists_any(cuts, reduced) ? StepKind::kReduceScatter : StepKind::kAllReduce;
    chooser.offer_ways({kind, reduced, from.cuts, cuts}, StepKind::kReduceScatter, to.cuts);
  }
  return chooser.take();
}

std::vector<Leg> plan_from_one_rank(const LayoutState& to, int64_t element_bytes) {
  const MeshDims everyone = to.geometry.real_dims();
  if (everyone.empty()) return {};
  Chooser chooser(to.geometry, element_bytes);
  const StepKind kind = lists_any(to.cuts, everyone) ? StepKind::kScatter : StepKind::kBroadcast;
  chooser.offer_ways({kind, everyone, Cuts(to.cuts.size()), to.cuts}, StepKind::kScatter, to.cuts);
  return chooser.take();
}

}  // namespace funcol::detail
