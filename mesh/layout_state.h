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
};

struct LayoutAccess {
  static const LayoutState& state(const Layout& layout) { return *layout.state_; }
};

inline const LayoutState& state_of(const Layout& layout) { return LayoutAccess::state(layout); }

// A negative dim counts from the end of `ndim` dims.
uint64_t hash_of(Placements placements, int ndim);
// The shard, strided or not, moved to another dim of the tensor.
Placement with_dim(const Placement& shard, int dim);

}  // namespace funcol::detail
