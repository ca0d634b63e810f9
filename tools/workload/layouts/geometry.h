// What placements mean, written apart from the library's Layout so that each checks the other.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <vector>

#include "funcol/mesh/layout.h"
#include "funcol/mesh/placement.h"
#include "funcol/tensor.h"
#include "workload/array.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

// Consecutive indices of one dim.
struct IndexRun {
  int64_t start = 0;
  int64_t length = 0;
};

// The part of a global tensor that one rank holds.
struct HeldPart {
  // For each dim, its indices in rising order. No run is empty or adjoins the next.
  std::vector<std::vector<IndexRun>> runs = {};

  Shape shape() const;
  bool is_one_block() const;
  // What DTensor::shard should give, for a piece that has elements.
  ShardExtent extent() const;
};

inline bool is_strided(const Placement& placement) {
  return placement.kind() == Placement::Kind::kStridedShard;
}

// A UnitShard, a SectionShard or a SizedShard.
inline bool is_chosen(const Placement& placement) {
  return placement.kind() >= Placement::Kind::kUnitShard;
}

// A shard's sections or sizes, which add up to the length that it cuts. Empty for other kinds.
inline Dims listed_lengths(const Placement& shard) {
  return shard.sections().empty() ? shard.sizes() : shard.sections();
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

// The length that earlier mesh dims leave to the shard on `mesh_dim`, unless it differs among
// ranks. The earlier shards must fit.
std::optional<int64_t> length_to_cut(const Shape& shape, Placements placements,
                                     const MeshSpec& mesh, int mesh_dim);

// Whether the placement on `mesh_dim` is a UnitShard that cuts, of which earlier mesh dims have
// split a unit. The earlier shards must fit.
bool has_split_unit(const Shape& shape, Placements placements, const MeshSpec& mesh, int mesh_dim);

// What a rank of the mesh holds.
HeldPart piece_at(const Shape& shape, Placements placements, const MeshSpec& mesh, int rank);
// The shape of what a rank outside the mesh holds.
Shape shape_outside(const Shape& shape);

Array cut(const Array& whole, const HeldPart& piece);

// The mesh dims that are Partial.
std::vector<int> partial_dims(Placements placements);
// The product of the sizes of `mesh_dims`.
int places_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims);
// The row-major index of the rank's place along `mesh_dims`.
int place_along(const MeshSpec& mesh, const std::vector<int>& mesh_dims, int rank);

}  // namespace funcol::tools
