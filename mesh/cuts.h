// The geometry of sharding, free of names and of communication.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <cstdint>
#include <vector>

#include "ops/block_move.h"

namespace funcol::detail {

// Mesh dims by their indices, or a place in a mesh by its index along each dim.
using MeshDims = absl::InlinedVector<int, 6>;
using Coordinate = absl::InlinedVector<int, 6>;

// For each dim of a tensor, the mesh dims that cut it, in turn. None has a size of 1.
using Cuts = std::vector<MeshDims>;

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
  Box box_at(const Cuts& cuts, absl::Span<const int> coordinate) const;

  friend bool operator==(const Geometry&, const Geometry&) = default;

  std::vector<int64_t> shape;
};

}  // namespace funcol::detail
