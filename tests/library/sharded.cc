#include "sharded.h"

#include <algorithm>

namespace funcol::test {
namespace {

// The lengths of all coordinates' shards, in turn, of `length` indices.
Shape shard_lengths(const Placement& shard, int64_t length, int64_t unit, int count) {
  if (!shard.sizes().empty()) return shape_of(shard.sizes());
  Shape lengths(count);
  const int64_t each = (length + count - 1) / count;
  for (int64_t dealt = 0; dealt * unit < length; ++dealt) {
    lengths[shard.units().empty() ? dealt / each : dealt % count] += unit;
  }
  for (int64_t& own : lengths) length -= own = std::min(own, length);
  return lengths;
}

Array shard_of(const Array& array, const Placement& shard, int count, int index) {
  const Shape sections =
      shard.sections().empty() ? Shape{array.shape[shard.dim()]} : shape_of(shard.sections());
  std::vector<Array> parts;
  int64_t start = 0;
  for (size_t turn = 0; turn < sections.size(); ++turn) {
    const int64_t unit = shard.units().empty() ? 1 : shard.units()[turn];
    const Shape lengths = shard_lengths(shard, sections[turn], unit, count);
    for (int coordinate = 0; coordinate < count; start += lengths[coordinate++]) {
      if (coordinate == index) parts.push_back(narrow(array, shard.dim(), start, lengths[index]));
    }
  }
  return join(parts, shard.dim());
}

}  // namespace

Array piece_of(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements) {
  if (!mesh.contains_this_rank()) return {Shape(std::max<size_t>(whole.shape.size(), 1)), {}};
  const std::vector<int> coordinate = ok(mesh.coordinate());
  Array piece = whole;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!placements[dim].is_partial()) continue;
    const int size = mesh.shape()[dim];
    const auto offset = static_cast<float>(2 * coordinate[dim] - (size - 1));
    for (float& value : piece.values) value = (coordinate[dim] == dim ? value : 0) + 6 * offset;
  }
  for (const bool strided : {false, true}) {
    for (int dim = 0; dim < mesh.ndim(); ++dim) {
      const Placement& shard = placements[dim];
      if (!shard.is_shard() || (shard.kind() == Placement::Kind::kStridedShard) != strided)
        continue;
      piece = shard_of(piece, shard, mesh.shape()[dim], coordinate[dim]);
    }
  }
  return piece;
}

Array divided_piece_of(const Array& whole, const DeviceMesh& mesh, PlacementList placements) {
  float divisor = 1;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!placements[dim].is_partial()) continue;
    placements[dim] = Replicate();
    divisor *= static_cast<float>(mesh.shape()[dim]);
  }
  Array piece = piece_of(whole, mesh, placements);
  for (float& value : piece.values) value /= divisor;
  return piece;
}

DTensor sharded(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements) {
  return ok(DTensor::from_local(owned(piece_of(whole, mesh, placements)), mesh, placements,
                                {.shape = whole.shape, .agree = false}));
}

}  // namespace funcol::test
