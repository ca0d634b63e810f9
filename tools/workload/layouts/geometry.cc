#include "workload/layouts/geometry.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "workload/compare.h"

namespace funcol::tools {

std::string placements_text(Placements placements) {
  return detail::text("[", absl::StrJoin(placements, ", ", absl::StreamFormatter()), "]");
}

std::vector<Placement> with_front_dims(Placements placements, size_t ndim) {
  std::vector<Placement> result(placements.begin(), placements.end());
  for (Placement& placement : result) {
    if (!placement.is_shard() || placement.dim() >= 0) continue;
    const int dim = placement.dim() + static_cast<int>(ndim);
    placement =
        is_strided(placement) ? Placement(StridedShard(dim, placement.split_factor())) : Shard(dim);
  }
  return result;
}

absl::Status compare_layout(Dims got_shape, Placements got, const Shape& shape, Placements want) {
  const std::vector<Placement> wanted = with_front_dims(want, shape.size());
  if (got_shape == Dims(shape) && got == Placements(wanted)) return absl::OkStatus();
  return wrong_result("the result is ", bracketed(got_shape), " as ", placements_text(got),
                      ", expected ", bracketed(shape), " as ", placements_text(wanted));
}

int fitting_split_factor(Placements placements, const MeshSpec& mesh, int mesh_dim) {
  int factor = 1;
  for (int later = mesh_dim + 1; later < std::ssize(placements); ++later) {
    if (placements[later] == Shard(placements[mesh_dim].dim())) factor *= mesh.shape[later];
  }
  return factor;
}

Box box_at(const Shape& shape, Placements placements, const MeshSpec& mesh, int rank) {
  const std::vector<int> coordinate = mesh.coordinate(rank);
  Box box = {Shape(shape.size()), shape};
  for (const auto kind : {Placement::Kind::kShard, Placement::Kind::kStridedShard}) {
    for (size_t mesh_dim = 0; mesh_dim < placements.size(); ++mesh_dim) {
      if (placements[mesh_dim].kind() != kind) continue;
      const int dim = placements[mesh_dim].dim();
      const int64_t length = box.shape[dim];
      const int64_t chunk = (length + mesh.shape[mesh_dim] - 1) / mesh.shape[mesh_dim];
      const int64_t start = std::min(coordinate[mesh_dim] * chunk, length);
      box.offset[dim] += start;
      box.shape[dim] = std::min(chunk, length - start);
    }
  }
  return box;
}

Array cut(const Array& whole, const Box& box) {
  if (box.shape == whole.shape) return whole;
  Array piece = Array::zeros(whole.dtype, box.shape);
  const int64_t size = element_size(whole.dtype);
  const int64_t run = box.shape.back();
  for (int64_t first = 0; first < piece.count(); first += run) {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = first;
    for (size_t dim = box.shape.size(); dim-- > 0; rest /= box.shape[dim]) {
      source += (box.offset[dim] + rest % box.shape[dim]) * stride;
      stride *= whole.shape[dim];
    }
    std::memcpy(&piece.bytes[first * size], &whole.bytes[source * size], run * size);
  }
  return piece;
}

std::vector<int> partial_dims(Placements placements) {
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(placements); ++dim) {
    if (placements[dim].is_partial()) dims.push_back(dim);
  }
  return dims;
}

int places_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims) {
  int places = 1;
  for (const int dim : mesh_dims) places *= mesh.shape[dim];
  return places;
}

int place_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims, int rank) {
  return index_of(mesh.ranks_along(rank, mesh_dims), rank);
}

}  // namespace funcol::tools
