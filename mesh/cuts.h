// The geometry of sharding, free of names and of communication.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <cstdint>
#include <vector>

#include "funcol/mesh/placement.h"
#include "ops/region.h"

namespace funcol::detail {

// Mesh dims by their indices, or a place in a mesh by its index along each dim.
using MeshDims = absl::InlinedVector<int, 6>;
using Coordinate = absl::InlinedVector<int, 6>;

// Share `index` of `count` in `whole`, in whole units. The first shares take the units that are
// over.
Interval share_in_units(const Interval& whole, int64_t unit, int64_t count, int64_t index);

// Whether the shard has a unit, sections or sizes.
inline bool is_chosen(const Placement& placement) {
  return placement.is_shard() && placement.kind() != Placement::Kind::kShard &&
         placement.kind() != Placement::Kind::kStridedShard;
}

// How a mesh dim divides the indices of a tensor's dim that earlier cuts leave.
struct Cut {
  // The places among `length` indices that coordinate `index` of `count` holds.
  Indices share(int64_t length, int count, int index) const;
  // Whether a share may be several intervals.
  bool has_sections() const { return shard.sections().size() > 1; }
  friend bool operator==(const Cut&, const Cut&) = default;

  int mesh_dim;
  // Of dim 0, whichever dim is cut, and not strided.
  Placement shard = Shard(0);
};

// The cuts of one dim of a tensor, in turn, and of each dim. No cut's mesh dim has a size of 1.
using DimCuts = absl::InlinedVector<Cut, 2>;
using Cuts = std::vector<DimCuts>;

bool lists(const MeshDims& dims, int mesh_dim);
bool lists(const Cuts& cuts, int mesh_dim);

// Row-major arithmetic on the places of a mesh.
struct MeshShape {
  // The mesh dims whose size is above 1.
  MeshDims real_dims() const;
  int ranks_along(absl::Span<const int> dims) const;
  // `coordinate`'s row-major index along `dims`, and the reverse, which changes no other dim.
  int index_along(absl::Span<const int> dims, absl::Span<const int> coordinate) const;
  void move_to(int index, absl::Span<const int> dims, Coordinate& coordinate) const;
  // The coordinate of a row-major place in the whole mesh, and the reverse.
  Coordinate coordinate_of(int place) const;
  int place_of(absl::Span<const int> coordinate) const {
    return index_along(real_dims(), coordinate);
  }
  absl::Status check(absl::Span<const int> coordinate) const;

  friend bool operator==(const MeshShape&, const MeshShape&) = default;

  std::vector<int> mesh;
};

// A global shape on a mesh's shape.
struct Geometry : MeshShape {
  Region region_at(const Cuts& cuts, absl::Span<const int> coordinate) const;
  // The elements of the largest piece.
  int64_t largest_volume(const Cuts& cuts) const;

  friend bool operator==(const Geometry&, const Geometry&) = default;

  std::vector<int64_t> shape;
};

}  // namespace funcol::detail
