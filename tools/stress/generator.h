#pragma once

#include <cstdint>
#include <optional>

#include "stress/random.h"
#include "workload/layouts/layout_program.h"
#include "workload/program/plan.h"

namespace funcol::tools {

struct GeneratorOptions {
  int ranks = 1;
  // A mesh of `ranks` ranks. If unset, meshes are random too.
  std::optional<MeshSpec> mesh = {};
  uint64_t seed = 0;
  // The most that one step's inputs and results may hold, over all ranks.
  int64_t max_step_bytes = int64_t{160} << 20;
  // Leaves out what only the host can do.
  bool on_gpus = false;
};

MeshSpec draw_mesh(Random random, int ranks);

// A run's program number `index`, which depends on nothing but the arguments.
Plan generate(const GeneratorOptions& options, int64_t index);

// One of the run's programs, with one bit of one rank's input damaged where a result that some
// rank checks depends on it.
Plan generate_corrupted(const GeneratorOptions& options);

// As `generate` and `generate_corrupted`, for layout programs, where `max_step_bytes` limits the
// whole program.
LayoutProgram generate_layouts(const GeneratorOptions& options, int64_t index);
LayoutProgram generate_corrupted_layouts(const GeneratorOptions& options);

}  // namespace funcol::tools
