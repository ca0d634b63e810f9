#include "sharding.h"

#include <algorithm>
#include <string_view>

namespace funcol::detail {

absl::StatusOr<std::optional<ProcessGroup>> shard_holders(const DTensor& tensor) {
  std::vector<std::string_view> cutting;
  for (int dim = 0; dim < tensor.mesh().ndim(); ++dim) {
    if (tensor.placements()[dim].is_shard()) cutting.push_back(tensor.mesh().names()[dim]);
  }
  if (cutting.empty() || !tensor.mesh().contains_this_rank()) return std::nullopt;
  return tensor.mesh().group(cutting);
}

std::vector<ShardExtent> all_shards(const Layout& layout) {
  const absl::Span<const MeshDim> dims = layout.mesh_dims();
  std::vector<ShardExtent> extents;
  std::vector<int> coordinate(dims.size());
  while (true) {
    extents.push_back(*layout.shard(coordinate));
    size_t dim = dims.size();
    while (dim > 0 && ++coordinate[dim - 1] == dims[dim - 1].size) coordinate[--dim] = 0;
    if (dim == 0) return extents;
  }
}

Sharding::Sharding(const Value& input, const Value& weight, Dims bounds) {
  const auto cut_in = [](const Value& value, size_t mesh_dim) {
    const Placement& placement = value.placements()[mesh_dim];
    return placement.is_shard() ? value.labels[placement.dim()] : 0;
  };
  const auto shard_in = [&](const Value& value, size_t mesh_dim) -> Placement {
    const Placement& placement = value.placements()[mesh_dim];
    // A grouped product needs each rank's rows, and its experts, to be one range.
    const bool splits_groups =
        !bounds.empty() && !placement.sections().empty() && placement.dim() == 0;
    const bool kept = placement.is_shard() && placement.kind() != Placement::Kind::kStridedShard;
    return kept && !splits_groups ? placement : Shard(0);
  };
  constexpr Labels kBoth = kRowLabel | kExpertLabel;
  for (size_t dim = 0; dim < input.placements().size(); ++dim) {
    const Labels in_input = cut_in(input, dim);
    const Labels in_weight = cut_in(weight, dim);
    cuts_.push_back(in_weight == 0 || (in_input | in_weight) == kBoth ? in_input | in_weight
                                                                      : in_weight);
    shards_.push_back({in_weight, shard_in(weight, dim), shard_in(input, dim)});
  }
  for (const Value* operand : {&input, &weight}) {
    if (operand->spread) operands_.emplace_back(operand->spread->layout(), operand->labels);
  }
  fit_shards();
  if (std::ranges::count(cuts_, kBoth) > 0 && !experts_have_their_rows(input, weight, bounds)) {
    std::ranges::replace(cuts_, kBoth, kExpertLabel);
    fit_shards();
  }
}

void Sharding::fit_shards() {
  const auto is_chosen = [](const Placement& shard) {
    return !shard.units().empty() || !shard.sizes().empty();
  };
  const auto any_is_chosen = [&](const Shards& shards) {
    return is_chosen(shards.of_weight) || is_chosen(shards.of_input);
  };
  const auto fits = [&](const auto& operand) {
    return operand.first.with_placements(place(operand.second)).ok();
  };
  if (std::ranges::none_of(shards_, any_is_chosen) || std::ranges::all_of(operands_, fits)) return;
  for (Shards& shards : shards_) {
    for (Placement* shard : {&shards.of_weight, &shards.of_input}) {
      if (is_chosen(*shard)) *shard = Shard(0);
    }
  }
}

bool Sharding::experts_have_their_rows(const Value& input, const Value& weight, Dims bounds) const {
  const std::vector<ShardExtent> rows = shards(input);
  const std::vector<ShardExtent> experts = shards(weight);
  for (size_t rank = 0; rank < rows.size(); ++rank) {
    const ShardExtent& held = rows[rank];
    const ShardExtent& own = experts[rank];
    if (own.shape[0] == 0) continue;
    const int64_t first = bounds[own.offset[0]];
    const int64_t end = bounds[own.offset[0] + own.shape[0]];
    if (first < end && (first < held.offset[0] || end > held.offset[0] + held.shape[0]))
      return false;
  }
  return true;
}

void Sharding::keep_blocks_whole(const Value& value, Labels summed, int64_t block, bool grouped) {
  if (block <= 1 || cuts_.empty()) return;
  const std::vector<ShardExtent> extents = shards(value);
  const DimLabels& labels = value.labels;
  const auto first =
      std::ranges::find_if(labels, [&](Labels label) { return (label & summed) != 0; });
  int64_t inner = 1;
  for (int dim = value.piece.ndim() - 1; dim >= 0; --dim) {
    if ((labels[dim] & summed) == 0) continue;
    const int64_t length = value.shape()[dim];
    const auto cuts_block = [&](const ShardExtent& extent) {
      const auto starts_inside = [&](const ShardExtent& part) {
        return part.shape[dim] > 0 && part.offset[dim] * inner % block != 0;
      };
      return starts_inside(extent) || std::ranges::any_of(extent.parts, starts_inside);
    };
    const bool repeats_ragged = labels.begin() + dim != first && length * inner % block != 0;
    // Each expert's blocks start with its own first row.
    const bool by_expert = grouped && labels[dim] == kRowLabel;
    if (by_expert || repeats_ragged || std::ranges::any_of(extents, cuts_block)) {
      leave_whole(labels[dim]);
    }
    inner *= length;
  }
  // Plain shards in place of others may cut a block in turn.
  const std::vector<Placement> before = place(labels);
  fit_shards();
  if (place(labels) != before) keep_blocks_whole(value, summed, block, grouped);
}

void Sharding::leave_whole(Labels label) { std::ranges::replace(cuts_, label, 0); }

std::vector<Placement> Sharding::place(const DimLabels& labels, Labels summed) const {
  std::vector<Placement> placements;
  for (size_t mesh_dim = 0; mesh_dim < cuts_.size(); ++mesh_dim) {
    const Labels cut = cuts_[mesh_dim];
    const auto dim = std::ranges::find_if(labels, [&](Labels label) { return (label & cut) != 0; });
    if (dim != labels.end()) {
      const Shards& shards = shards_[mesh_dim];
      placements.push_back((*dim == shards.in_weight ? shards.of_weight : shards.of_input)
                               .with_dim(static_cast<int>(dim - labels.begin())));
    } else {
      placements.push_back((cut & summed) != 0 ? Placement(Partial()) : Placement());
    }
  }
  return placements;
}

std::vector<ShardExtent> Sharding::shards(const Value& value) const {
  // `fit_shards` has seen to it that the placements fit.
  return all_shards(*value.spread->layout().with_placements(place(value.labels)));
}

}  // namespace funcol::detail
