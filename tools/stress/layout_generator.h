#pragma once

#include <vector>

#include "stress/random.h"
#include "workload/layouts/layout_program.h"

namespace funcol::tools {

// The program may be too large, and is otherwise valid.
LayoutProgram draw_layout_program(Random& random, const MeshSpec& mesh);

// Whether a step of a generated program gives the same bits however a backend orders its fold.
bool order_is_moot(const LayoutProgram& program, const std::vector<Stage>& stages, int step);

// Where the order is not moot, makes the step `reproducible`. A save has no such option, and so
// becomes a redistribute.
void fix_orders_that_matter(LayoutProgram& program, const std::vector<Stage>& stages);

// With a redistribute to the same mesh and placements in the place of each save_and_load.
LayoutProgram without_saves(LayoutProgram program);

// Gives each shard the split factor, sections or sizes that fit. Where none can, it becomes plain.
void fit_shards(std::vector<Placement>& placements, const MeshSpec& mesh, const Shape& shape);

}  // namespace funcol::tools
