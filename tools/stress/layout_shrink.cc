#include <algorithm>
#include <array>
#include <functional>

#include "stress/layout_generator.h"
#include "stress/shrinker.h"
#include "workload/layouts/geometry.h"

namespace funcol::tools {
namespace {

// Steps that took the dropped step's result now take the dropped step's input.
void drop_step(LayoutProgram& program, int index) {
  const int input = program.steps[index].input;
  program.steps.erase(program.steps.begin() + index);
  for (LayoutStep& later : program.steps) {
    if (later.input >= index) later.input = later.input == index ? input : later.input - 1;
  }
}

// Makes the first step a from_local that gives the result of step `index`, and drops that step.
void start_at(LayoutProgram& program, int index) {
  const Stage stage = stages_of(program).value()[index];
  if (index > 0) drop_step(program, index);
  program.dtype = stage.dtype;
  program.steps[0] = {.placements = stage.placements,
                      .agree = false,
                      .parts = std::vector<Part>(program.mesh.size())};
  for (Holding& holding : program.holdings) {
    if (holding.storage == Storage::kMeta) holding.storage = Storage::kOwned;
  }
}

// Leaves out the ranks at the last coordinate of a mesh dim, or the whole dim if its size is 1.
void narrow_mesh(LayoutProgram& program, int dim) {
  MeshSpec& mesh = program.mesh;
  if (mesh.shape[dim] == 1) {
    if (mesh.shape.size() == 1) return;
    for (LayoutStep& step : program.steps) {
      if (step.takes_placements()) step.placements.erase(step.placements.begin() + dim);
    }
    return drop_mesh_dim(mesh, dim);
  }
  int& source = program.steps[0].source;
  const int source_rank = mesh.ranks[source];
  const Renumbering ranks = drop_coordinate(mesh, dim, mesh.shape[dim] - 1);
  source = ranks.keeps(source_rank) ? index_of(mesh.ranks, ranks(source_rank)) : 0;
  ranks.filter(program.holdings);
  for (LayoutStep& step : program.steps) ranks.filter(step.parts);
}

bool mend(LayoutProgram& program) {
  std::vector<bool> taken(program.steps.size());
  for (size_t index = taken.size(); index-- > 0;) {
    LayoutStep& step = program.steps[index];
    fit_strided_shards(step.placements, program.mesh, program.shape.size());
    if (!step.starts()) taken[step.input] = true;
    for (Part& part : step.parts) {
      if (!taken[index] && part.waiting == Waiting::kNever) part.waiting = Waiting::kWait;
    }
  }
  const int64_t count = product(program.terms().stored_shape());
  if (program.corrupt && count > 0) *program.corrupt %= count;
  const absl::StatusOr<std::vector<Stage>> stages = stages_of(program);
  if (!stages.ok()) return false;
  // Otherwise the program could fail through no fault of the library.
  for (int step = 1; step < std::ssize(*stages); ++step) {
    program.steps[step].any_order &= order_is_moot(program, *stages, step);
  }
  return true;
}

constexpr std::array<void (*)(Holding&), 3> kPlainerHoldings = {
    [](Holding& holding) { holding.stream = holding.result_stream = 0; },
    [](Holding& holding) {
      holding.layout = Layout::kContiguous;
      holding.axis = 0;
    },
    [](Holding& holding) { holding.storage = Storage::kOwned; },
};

constexpr std::array<void (*)(LayoutStep&), 5> kPlainerSteps = {
    [](LayoutStep& step) { step.cast.reset(); },
    [](LayoutStep& step) { step.any_order = false; },
    [](LayoutStep& step) { step.source = 0; },
    [](LayoutStep& step) { step.shape_given = true; },
    [](LayoutStep& step) { step.agree = step.call != LayoutCall::kFromLocal; },
};

void try_fewer_steps(Shrinker<LayoutProgram>& shrinker) {
  const LayoutProgram& best = shrinker.program();
  for (int step = static_cast<int>(best.steps.size()) - 1; step > 0; --step) {
    if (shrinker.try_edit([step](LayoutProgram& edited) { drop_step(edited, step); })) continue;
    if (best.steps[step].input != 0) continue;
    shrinker.try_edit([step](LayoutProgram& edited) { start_at(edited, step); });
  }
  if (best.steps[0].call == LayoutCall::kDistribute) {
    shrinker.try_edit([](LayoutProgram& edited) { start_at(edited, 0); });
  }
}

void try_fewer_ranks(Shrinker<LayoutProgram>& shrinker) {
  const MeshSpec& mesh = shrinker.program().mesh;
  for (int dim = static_cast<int>(mesh.shape.size()); dim-- > 0;) {
    const size_t dims = mesh.shape.size();
    while (mesh.shape.size() == dims &&
           shrinker.try_edit([dim](LayoutProgram& edited) { narrow_mesh(edited, dim); })) {
    }
  }
}

void try_plainer_step(Shrinker<LayoutProgram>& shrinker, int step) {
  for (const auto simplify : kPlainerSteps) {
    shrinker.try_edit([&](LayoutProgram& edited) { simplify(edited.steps[step]); });
  }
  for (size_t dim = 0; dim < shrinker.program().steps[step].placements.size(); ++dim) {
    shrinker.try_edit(
        [&](LayoutProgram& edited) { edited.steps[step].placements[dim] = Replicate(); });
    shrinker.try_edit([&](LayoutProgram& edited) {
      std::vector<Placement>& placements = edited.steps[step].placements;
      if (!placements[dim].is_shard()) return;
      placements[dim] = Shard(with_front_dims(placements, edited.shape.size())[dim].dim());
    });
  }
  shrinker.try_on_ranks(
      kPlainerTimings, [step](LayoutProgram& edited) -> auto& { return edited.steps[step].parts; });
}

}  // namespace

LayoutProgram shrink(const LayoutProgram& program, Rerun<LayoutProgram> rerun) {
  Shrinker<LayoutProgram> shrinker(program, mend, rerun);
  const LayoutProgram& best = shrinker.program();
  while (shrinker.worth_another_pass()) {
    try_fewer_steps(shrinker);
    try_fewer_ranks(shrinker);
    for (size_t dim = 0; dim < best.shape.size(); ++dim) {
      shrinker.try_shortening([dim](LayoutProgram& edited, Shorten shorten) {
        edited.shape[dim] = shorten(edited.shape[dim]);
      });
    }
    for (int step = 0; step < std::ssize(best.steps); ++step) try_plainer_step(shrinker, step);
    shrinker.try_on_ranks(kPlainerHoldings, std::mem_fn(&LayoutProgram::holdings));
    shrinker.try_edit([](LayoutProgram& edited) { edited.repeated_dim.reset(); });
    shrinker.try_edit([](LayoutProgram& edited) { std::ranges::sort(edited.mesh.ranks); });
  }
  return best;
}

}  // namespace funcol::tools
