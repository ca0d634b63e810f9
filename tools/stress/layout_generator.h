#pragma once

#include <vector>

#include "stress/random.h"
#include "workload/layouts/layout_program.h"

namespace funcol::tools {

// The program may be too large, and is otherwise valid.
LayoutProgram draw_layout_program(Random& random, const MeshSpec& mesh);

// Whether a step of a generated program gives the same bits however a backend orders its fold.
bool order_is_moot(const LayoutProgram& program, const std::vector<Stage>& stages, int step);

// Gives each strided shard the split factor that fits.
void fit_strided_shards(std::vector<Placement>& placements, const MeshSpec& mesh, size_t ndim);

}  // namespace funcol::tools
