#include "mxfp8_layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "base/status.h"
#include "float8_format.h"

namespace funcol::detail {
namespace {

bool cuts_dim(const Placement& placement, int dim) {
  return placement.is_shard() && placement.dim() == dim;
}

// With `change` applied to each length that a shard of `dim` names.
std::vector<Placement> with_lengths(Placements placements, int dim, int64_t (*change)(int64_t)) {
  const auto changed = [&](Dims lengths) {
    std::vector<int64_t> result(lengths.size());
    std::ranges::transform(lengths, result.begin(), change);
    return result;
  };
  std::vector<Placement> result(placements.begin(), placements.end());
  for (Placement& shard : result) {
    if (!cuts_dim(shard, dim)) continue;
    if (shard.kind() == Placement::Kind::kUnitShard) {
      shard = UnitShard(dim, change(shard.units()[0]));
    } else if (shard.kind() == Placement::Kind::kSectionShard) {
      shard = SectionShard(dim, changed(shard.sections()), changed(shard.units()));
    } else if (shard.kind() == Placement::Kind::kSizedShard) {
      shard = SizedShard(dim, changed(shard.sizes()));
    }
  }
  return result;
}

// Deals out `dim` a block at a time, wherever it is cut.
std::vector<Placement> dealt_in_blocks(std::vector<Placement> placements, int dim) {
  for (Placement& shard : placements) {
    if (cuts_dim(shard, dim)) shard = UnitShard(dim, kBlockLength);
  }
  return placements;
}

std::vector<Placement> weight_placements(const Layout& codes, Dims weight,
                                         const Blocking& blocking) {
  const int dim = blocking.dim_among(weight.size());
  std::vector<Placement> placements =
      with_lengths(codes.placements(), dim, [](int64_t blocks) { return blocks * kBlockLength; });
  for (Placement& placement : placements) {
    // The weight has no dim for the bytes of a block.
    if (cuts_dim(placement, static_cast<int>(weight.size()))) placement = Replicate();
  }
  const absl::StatusOr<Layout> layout = Layout::create(codes.mesh_dims(), placements, weight);
  return layout.ok() ? in_whole_blocks(*layout, blocking)
                     : dealt_in_blocks(std::move(placements), dim);
}

}  // namespace

std::vector<int64_t> codes_shape(Dims weight, const Blocking& blocking) {
  std::vector<int64_t> shape(weight.begin(), weight.end());
  int64_t& length = shape[blocking.dim_among(shape.size())];
  length = divide_up(length, kBlockLength);
  shape.push_back(kBlockBytes);
  return shape;
}

absl::StatusOr<std::vector<int64_t>> weight_shape(Dims codes, const Blocking& blocking) {
  if (std::ssize(codes) <= -blocking.dim || codes.back() != kBlockBytes) {
    return invalid("MXFP8 codes have their weight's dims and a last one of ", kBlockBytes,
                   " bytes, but these are ", bracketed(codes));
  }
  std::vector<int64_t> shape(codes.begin(), codes.end() - 1);
  int64_t& length = shape[blocking.dim_among(shape.size())];
  const int64_t blocks = length;
  length = blocking.ragged_length.value_or(blocks * kBlockLength);
  if (divide_up(length, kBlockLength) != blocks) {
    return invalid(
        "these MXFP8 codes are of a dim of ", length,
        ", which ends in a short block, so they cannot be cut or joined along it; they are now ",
        bracketed(codes));
  }
  return shape;
}

std::optional<std::vector<Placement>> codes_placements(const Layout& weight,
                                                       const Blocking& blocking) {
  const int dim = blocking.dim_among(weight.shape().size());
  std::vector<Placement> placements = with_lengths(
      weight.placements(), dim, [](int64_t length) { return divide_up(length, kBlockLength); });
  if (std::ranges::none_of(placements, [&](const Placement& one) { return cuts_dim(one, dim); })) {
    return placements;
  }
  const absl::StatusOr<Layout> codes =
      Layout::create(weight.mesh_dims(), placements, codes_shape(weight.shape(), blocking));
  if (!codes.ok()) return std::nullopt;
  const auto same_range = [&](const ShardExtent& elements, const ShardExtent& blocks) {
    if (blocks.shape[dim] == 0) return elements.shape[dim] == 0;
    const int64_t first = blocks.offset[dim] * kBlockLength;
    return elements.offset[dim] == first &&
           elements.shape[dim] ==
               std::min(blocks.shape[dim] * kBlockLength, weight.shape()[dim] - first);
  };
  const auto same_piece = [&](const ShardExtent& elements, const ShardExtent& blocks) {
    return same_range(elements, blocks) &&
           std::ranges::equal(elements.parts, blocks.parts, same_range);
  };
  if (!std::ranges::equal(all_shards(weight), all_shards(*codes), same_piece)) return std::nullopt;
  return placements;
}

std::vector<Placement> in_whole_blocks(const Layout& weight, const Blocking& blocking) {
  std::vector<Placement> own(weight.placements().begin(), weight.placements().end());
  if (codes_placements(weight, blocking)) return own;
  return dealt_in_blocks(std::move(own), blocking.dim_among(weight.shape().size()));
}

absl::StatusOr<Value> weight_without_data(const Value& codes, const Blocking& blocking) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, weight_shape(codes.shape(), blocking));
  const auto meta = [&](Dims lengths) {
    return Tensor::meta(lengths, codes.piece.dtype(), codes.piece.device());
  };
  FUNCOL_ASSIGN_OR_RETURN(Tensor piece, meta(shape));
  if (!codes.spread) return Value(std::move(piece));

  const DeviceMesh& mesh = codes.spread->mesh();
  const std::vector<Placement> placements =
      weight_placements(codes.spread->layout(), shape, blocking);
  if (mesh.contains_this_rank()) {
    FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh, placements, shape));
    FUNCOL_ASSIGN_OR_RETURN(piece, meta(layout.shard(*mesh.coordinate())->shape));
  }
  FUNCOL_ASSIGN_OR_RETURN(DTensor spread, DTensor::from_local(piece, mesh, placements,
                                                              {.shape = shape, .agree = false}));
  return Value(std::move(spread));
}

}  // namespace funcol::detail
