#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cuts.h"
#include "funcol/mesh/layout.h"

namespace funcol::detail {

struct LayoutState {
  LayoutState() = default;
  LayoutState(const LayoutState&) = delete;
  LayoutState& operator=(const LayoutState&) = delete;

  // Whether a tensor of `dtype` can be so laid out.
  absl::Status check(DType dtype) const;
  // Such as "{dp=2: S(0), tp=2: R}".
  std::string describe_placements() const;

  Geometry geometry;
  std::vector<std::string> names;
  // The dims' names are views of this state's own strings.
  std::vector<MeshDim> mesh_dims;
  std::vector<Placement> placements;
  Cuts cuts;
  // The op that all Partials share, if there are any.
  std::optional<ReduceOp> op;
  // Covers everything but the dims' names, which views of one mesh may give differently.
  uint64_t hash = 0;
  // Covers the names too, for a cache.
  uint64_t key = 0;
};

struct LayoutAccess {
  static const LayoutState& state(const Layout& layout) { return *layout.state_; }
};

inline const LayoutState& state_of(const Layout& layout) { return LayoutAccess::state(layout); }

// A negative dim counts from the end of `ndim` dims.
uint64_t hash_of(Placements placements, int ndim);
// The shape of the piece on a rank that the mesh leaves out.
DimVector outside_shape(const Layout& layout);
// For BlockMove::large, if `ranks` divide the tensor among them.
bool is_large_move(const Layout& layout, DType dtype, int ranks);
// The mesh dims that shard `dim`, in the turn in which they cut it, those of size 1 included.
MeshDims cutting_order(Placements placements, int dim);
// The layout's placements with its Partials reduced, and scattered along a dim that is still whole
// if there is one. That takes the fewest bytes, for a caller that can use any shards.
std::vector<Placement> without_partials(const LayoutState& layout);

}  // namespace funcol::detail
