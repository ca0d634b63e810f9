#include "mesh_pair.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "access.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "layout_state.h"
#include "ops/composite.h"
#include "plan_cache.h"

namespace funcol::detail {
namespace {

// Replicas divide a box among themselves only into parts of at least this size.
constexpr int64_t kLeastSharedBytes = 32 << 10;

// A part of the tensor, and who can send it.
struct SourceShard {
  Region region;
  // The members that hold it, and the world's ranks that did but are no members.
  std::vector<int> holders = {};
  std::vector<int> lost = {};
};

std::vector<SourceShard> source_shards(const MeshPair& pair, const LayoutState& from) {
  const Geometry& geometry = from.geometry;
  MeshDims cutting;
  for (const int dim : geometry.real_dims()) {
    if (lists(from.cuts, dim)) cutting.push_back(dim);
  }
  std::vector<SourceShard> shards(geometry.ranks_along(cutting));
  for (int place = 0; place < std::ssize(pair.source); ++place) {
    const Coordinate coordinate = geometry.coordinate_of(place);
    SourceShard& shard = shards[geometry.index_along(cutting, coordinate)];
    if (shard.region.empty()) shard.region = geometry.region_at(from.cuts, coordinate);
    if (pair.source[place] == kNobody) {
      shard.lost.push_back(pair.source_ranks[place]);
    } else {
      shard.holders.push_back(pair.source[place]);
    }
  }
  return shards;
}

// A member of the target mesh.
struct Receiver {
  Receiver(const MeshPair& pair, const LayoutState& to, int place) : member(pair.target[place]) {
    const Coordinate coordinate = to.geometry.coordinate_of(place);
    region = to.geometry.region_at(to.cuts, coordinate);
    turn = std::accumulate(coordinate.begin(), coordinate.end(), int64_t{0});
  }

  int member;
  Region region;
  // Differs by one between neighbours along any mesh dim, so that they begin with other replicas.
  int64_t turn;
};

// The outermost dim that has `parts` indices, since its parts have the longest runs, or else the
// longest dim.
size_t dim_to_divide(const DimVector& shape, int64_t parts) {
  const auto first = std::ranges::find_if(shape, [&](int64_t length) { return length >= parts; });
  return (first != shape.end() ? first : std::ranges::max_element(shape)) - shape.begin();
}

// Calls `visit(sender, overlap)` for each box that `receiver` gets of `shard`. The overlap's left
// side is the sender's. A receiver that holds the shard takes it from itself.
template <class Visit>
void for_each_delivery(const SourceShard& shard, const Receiver& receiver, int64_t element_bytes,
                       Visit visit) {
  const int64_t replicas = std::ssize(shard.holders);
  for (const Overlap& overlap : overlaps(shard.region, receiver.region)) {
    if (std::ranges::count(shard.holders, receiver.member) > 0) {
      visit(receiver.member, overlap);
      continue;
    }
    const int64_t worthwhile = volume(overlap.in_left) * element_bytes / kLeastSharedBytes;
    const int64_t parts = std::clamp<int64_t>(worthwhile, 1, replicas);
    if (parts == 1) {
      visit(shard.holders[receiver.turn % replicas], overlap);
      continue;
    }
    const DimVector shape = shape_of(overlap.in_left);
    const size_t dim = dim_to_divide(shape, parts);
    for (int64_t index = 0; index < std::min(parts, shape[dim]); ++index) {
      const Interval share = share_in_units({0, shape[dim]}, 1, parts, index);
      Overlap part = overlap;
      for (Interval* side : {&part.in_left[dim], &part.in_right[dim]}) {
        *side = {side->begin + share.begin, side->begin + share.end};
      }
      visit(shard.holders[(receiver.turn * parts + index) % replicas], part);
    }
  }
}

struct PairPlan {
  MeshPair pair;
  Layout from;
  Layout to;
  BlockMove move;
};

absl::StatusOr<BlockMove> plan_pair_move(const MeshPair& pair, const Layout& from, const Layout& to,
                                         int64_t element_bytes) {
  const std::vector<SourceShard> shards = source_shards(pair, state_of(from));
  const int places = static_cast<int>(pair.target.size());
  BlockMove move(static_cast<int>(pair.members.size()), outside_shape(to));
  for (const SourceShard& shard : shards) {
    if (shard.holders.empty() && volume(whole_box(shape_of(shard.region))) > 0) {
      return invalid("a part of ", from, " is held only by ", name_ranks(shard.lost),
                     ", which the target mesh's parent group lacks");
    }
    if (std::ranges::count(shard.holders, pair.self) == 0) continue;
    for (int place = 0; place < places; ++place) {
      const Receiver receiver(pair, state_of(to), place);
      for_each_delivery(shard, receiver, element_bytes, [&](int sender, const Overlap& box) {
        if (sender == pair.self) move.sent.pieces[receiver.member].push_back(box.in_left);
      });
    }
  }
  const auto own = std::ranges::find(pair.target, pair.self);
  if (own == pair.target.end()) return move;
  const Receiver receiver(pair, state_of(to), static_cast<int>(own - pair.target.begin()));
  move.result_shape = shape_of(receiver.region);
  for (const SourceShard& shard : shards) {
    for_each_delivery(shard, receiver, element_bytes, [&](int sender, const Overlap& box) {
      move.received.pieces[sender].push_back(box.in_right);
    });
  }
  return move;
}

}  // namespace

absl::StatusOr<MeshPair> MeshPair::create(const DeviceMesh& source, const DeviceMesh& target) {
  const ProcessGroup& source_parent = MeshAccess::parent(source);
  const ProcessGroup& parent = MeshAccess::parent(target);
  if (!in_one_world(source_parent, parent)) {
    return invalid(source, " and ", target, " come from different calls of init");
  }
  // By the world's rank, the rank in the target's parent group, and whether the source's has it.
  std::map<int, std::pair<int, bool>> known;
  for (int rank = 0; rank < parent.size(); ++rank) known[parent.world_ranks()[rank]].first = rank;
  for (const int rank : source_parent.world_ranks()) {
    if (const auto found = known.find(rank); found != known.end()) found->second.second = true;
  }

  MeshPair pair;
  pair.target.assign(target.ranks().begin(), target.ranks().end());
  for (const int rank : pair.target) {
    if (known[parent.world_ranks()[rank]].second) continue;
    return invalid("rank ", parent.world_ranks()[rank],
                   " of the target mesh is not in the group that ", source,
                   " was made from; make it from a larger group, with MeshOptions::ranks");
  }
  pair.members = pair.target;
  for (const int rank : source.ranks()) {
    const auto found =
        known.find(pair.source_ranks.emplace_back(source_parent.world_ranks()[rank]));
    pair.source.push_back(found != known.end() ? pair.members.emplace_back(found->second.first)
                                               : kNobody);
  }
  std::ranges::sort(pair.members);
  pair.members.erase(std::ranges::unique(pair.members).begin(), pair.members.end());

  const auto member_of = [&](int rank) {
    const auto found = std::ranges::lower_bound(pair.members, rank);
    return found != pair.members.end() && *found == rank
               ? static_cast<int>(found - pair.members.begin())
               : kNobody;
  };
  std::ranges::transform(pair.source, pair.source.begin(), member_of);
  std::ranges::transform(pair.target, pair.target.begin(), member_of);
  pair.self = member_of(parent.rank());
  pair.skipped = MeshAccess::cache(target).skipped_calls().load(std::memory_order_relaxed);
  pair.hash = Hash(pair.skipped).add_all(pair.source).add_all(pair.target).value();
  return pair;
}

absl::StatusOr<std::shared_ptr<const BlockMove>> MeshPair::move(const Layout& from,
                                                                const Layout& to, DType dtype,
                                                                DType transport) const {
  const auto with_arguments = [&](uint64_t from_hash, uint64_t to_hash) {
    return Hash(hash).add(from_hash).add(to_hash).add(dtype).add(transport);
  };
  const auto matches = [&](const PairPlan& plan) {
    return plan.from == from && plan.to == to && plan.move.conversion.from == dtype &&
           plan.move.conversion.to == transport && plan.pair == *this;
  };
  const auto make = [&]() -> absl::StatusOr<std::shared_ptr<const PairPlan>> {
    FUNCOL_ASSIGN_OR_RETURN(BlockMove made,
                            plan_pair_move(*this, from, to, element_size(transport)));
    made.large = is_large_move(to, transport, static_cast<int>(target.size()));
    made.conversion = {dtype, transport};
    made.signature = with_arguments(state_of(from).hash, state_of(to).hash).value();
    made.purpose = text("to bring ", describe(dtype, from.shape()), " from ",
                        state_of(from).describe_placements(), " on ", name_ranks(source_ranks),
                        " to ", state_of(to).describe_placements(), " on members ",
                        bracketed(target), dtype == transport ? "" : text(" as ", transport),
                        skipped == 0 ? "" : text(", after skipping ", skipped, " for an error"));
    return std::make_shared<const PairPlan>(PairPlan{*this, from, to, std::move(made)});
  };
  const uint64_t key = with_arguments(state_of(from).key, state_of(to).key)
                           .add(self)
                           .add_all(members)
                           .add_all(source_ranks)
                           .value();
  FUNCOL_ASSIGN_OR_RETURN(const auto plan,
                          process_local<PlanCache<PairPlan>>().find(key, matches, make));
  return self == kNobody ? nullptr : std::shared_ptr<const BlockMove>(plan, &plan->move);
}

}  // namespace funcol::detail
