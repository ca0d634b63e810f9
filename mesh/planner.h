// Chooses the collectives between two layouts.
//
// Ranks exchange just the boxes that others want, so any change of shards is one collective over
// the mesh dims that it crosses. All Partial dims that end are reduced in one collective too, so
// that no choice made here changes a result's bits. A reduction's or a scatter's result is one box
// of its input, so a cut by sections is left to the next step.
#pragma once

#include <cstdint>
#include <vector>

#include "cuts.h"
#include "funcol/mesh/plan.h"
#include "layout_state.h"

namespace funcol::detail {

struct Leg {
  // Such as "all_gather".
  const char* name() const;
  Pattern pattern() const;

  PlanStep::Kind kind = PlanStep::Kind::kLocal;
  // In mesh order, so that each set of dims has one group.
  MeshDims group;
  Cuts from;
  Cuts to;
};

// Both planners return collectives only, of which there may be none. `element_bytes` is as the data
// travels.
std::vector<Leg> plan_between(const LayoutState& from, const LayoutState& to,
                              int64_t element_bytes);
std::vector<Leg> plan_from_one_rank(const LayoutState& to, int64_t element_bytes);

// The mesh dims along which `layout` is Partial and `other` is not, or not by the same op.
MeshDims partial_only_in(const LayoutState& layout, const LayoutState* other);

}  // namespace funcol::detail
