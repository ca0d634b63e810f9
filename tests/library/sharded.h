// The serial model of a layout, which shares no arithmetic with the library's.
#pragma once

#include <vector>

#include "support/array.h"

namespace funcol::test {

using PlacementList = std::vector<Placement>;

// This rank's piece of `whole`. Along Partial(sum) dims the terms differ, and add up exactly. It is
// empty on a rank that the mesh leaves out.
Array piece_of(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements);

// The same, but with terms that are equal shares of the value.
Array divided_piece_of(const Array& whole, const DeviceMesh& mesh, PlacementList placements);

DTensor sharded(const Array& whole, const DeviceMesh& mesh, const PlacementList& placements);

}  // namespace funcol::test
