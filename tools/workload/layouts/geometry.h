// What placements mean, written apart from the library's Layout so that each checks the other.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "funcol/mesh/placement.h"
#include "funcol/tensor.h"
#include "workload/array.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

// A block of a global tensor.
struct Box {
  Shape offset = {};
  Shape shape = {};
};

inline bool is_strided(const Placement& placement) {
  return placement.kind() == Placement::Kind::kStridedShard;
}

// Such as "[S(0), R]".
std::string placements_text(Placements placements);

// With every shard's dim counted from the front of a tensor with `ndim` dims.
std::vector<Placement> with_front_dims(Placements placements, size_t ndim);

// A wrong result, unless the two layouts are the same.
absl::Status compare_layout(Dims got_shape, Placements got, const Shape& shape, Placements want);

// The functions below take placements with front dims.

// The split factor that a strided shard on this mesh dim needs.
int fitting_split_factor(Placements placements, const MeshSpec& mesh, int mesh_dim);

// What a rank holds.
Box box_at(const Shape& shape, Placements placements, const MeshSpec& mesh, int rank);

Array cut(const Array& whole, const Box& box);

// The mesh dims that are Partial.
std::vector<int> partial_dims(Placements placements);
// The product of the sizes of `mesh_dims`.
int places_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims);
// The row-major index of the rank's place along `mesh_dims`.
int place_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims, int rank);

}  // namespace funcol::tools
