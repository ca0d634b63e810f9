#include "cuts.h"

#include <absl/algorithm/container.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail {

bool lists(const MeshDims& dims, int mesh_dim) { return absl::c_linear_search(dims, mesh_dim); }

bool lists(const Cuts& cuts, int mesh_dim) {
  return std::ranges::any_of(cuts, [&](const MeshDims& dims) { return lists(dims, mesh_dim); });
}

Box Geometry::box_at(const Cuts& cuts, absl::Span<const int> coordinate) const {
  Box box = whole_box(shape);
  for (size_t dim = 0; dim < box.size(); ++dim) {
    Interval& kept = box[dim];
    for (const int mesh_dim : cuts[dim]) {
      const auto chunk = divide_up<int64_t>(kept.length(), mesh[mesh_dim]);
      kept.begin += std::min(kept.length(), chunk * coordinate[mesh_dim]);
      kept.end = kept.begin + std::min(kept.length(), chunk);
    }
  }
  return box;
}

MeshDims MeshShape::real_dims() const {
  MeshDims dims;
  for (int dim = 0; dim < std::ssize(mesh); ++dim) {
    if (mesh[dim] > 1) dims.push_back(dim);
  }
  return dims;
}

int MeshShape::ranks_along(absl::Span<const int> dims) const {
  int ranks = 1;
  for (const int dim : dims) ranks *= mesh[dim];
  return ranks;
}

int MeshShape::index_along(absl::Span<const int> dims, absl::Span<const int> coordinate) const {
  int index = 0;
  for (const int dim : dims) index = index * mesh[dim] + coordinate[dim];
  return index;
}

void MeshShape::move_to(int index, absl::Span<const int> dims, Coordinate& coordinate) const {
  for (size_t place = dims.size(); place-- > 0;) {
    coordinate[dims[place]] = index % mesh[dims[place]];
    index /= mesh[dims[place]];
  }
}

Coordinate MeshShape::coordinate_of(int place) const {
  Coordinate coordinate(mesh.size());
  move_to(place, real_dims(), coordinate);
  return coordinate;
}

absl::Status MeshShape::check(absl::Span<const int> coordinate) const {
  const auto inside = [](int index, int size) { return index >= 0 && index < size; };
  if (std::ranges::equal(coordinate, mesh, inside)) return absl::OkStatus();
  return invalid(bracketed(coordinate), " is not a coordinate in a mesh of shape ",
                 bracketed(mesh));
}

}  // namespace funcol::detail
