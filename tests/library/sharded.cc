#include "sharded.h"

#include <algorithm>

namespace funcol::test {

Array piece_of(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements) {
  const std::vector<int> coordinate = ok(mesh.coordinate());
  Array piece = whole;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!placements[dim].is_partial()) continue;
    const int size = mesh.shape()[dim];
    const auto offset = static_cast<float>(2 * coordinate[dim] - (size - 1));
    for (float& value : piece.values) value = (coordinate[dim] == dim ? value : 0) + 6 * offset;
  }
  for (const auto kind : {Placement::Kind::kShard, Placement::Kind::kStridedShard}) {
    for (int dim = 0; dim < mesh.ndim(); ++dim) {
      if (placements[dim].kind() != kind) continue;
      const int64_t length = piece.shape[placements[dim].dim()];
      const int64_t each = (length + mesh.shape()[dim] - 1) / mesh.shape()[dim];
      const int64_t start = std::min(length, each * coordinate[dim]);
      piece = narrow(piece, placements[dim].dim(), start, std::min(each, length - start));
    }
  }
  return piece;
}

DTensor sharded(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements) {
  return ok(DTensor::from_local(owned(piece_of(whole, mesh, placements)), mesh, placements,
                                {.shape = whole.shape, .agree = false}));
}

}  // namespace funcol::test
