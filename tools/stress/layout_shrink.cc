#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "stress/layout_generator.h"
#include "stress/shrinker.h"
#include "workload/layouts/geometry.h"

namespace funcol::tools {
namespace {

// Steps that took the dropped step's result now take the dropped step's input.
void drop_step(LayoutProgram& program, int index) {
  const int input = program.steps[index].input;
  const std::optional<MeshSpec> mesh = program.steps[index].mesh;
  program.steps.erase(program.steps.begin() + index);
  for (LayoutStep& later : program.steps) {
    if (later.input == index && later.takes_placements() && !later.mesh) later.mesh = mesh;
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
  if (stage.mesh != program.mesh) program.steps[0].mesh = stage.mesh;
  for (Holding& holding : program.holdings) {
    if (holding.storage == Storage::kMeta) holding.storage = Storage::kOwned;
  }
}

// Puts `changed` wherever the program has `mesh`.
void replace_mesh(LayoutProgram& program, const MeshSpec& mesh, const MeshSpec& changed) {
  if (program.mesh == mesh) program.mesh = changed;
  for (LayoutStep& step : program.steps) {
    if (step.mesh == mesh) step.mesh = changed;
  }
}

// Renames the ranks of the steps' meshes that `narrower` lacks, as far as it has ranks that none of
// those meshes uses. The meshes then overlap as before.
void move_to_idle_ranks(LayoutProgram& program, const MeshSpec& narrower) {
  std::vector<int*> uses;
  for (LayoutStep& step : program.steps) {
    if (!step.mesh || step.mesh == program.mesh) continue;
    for (int& rank : step.mesh->ranks) uses.push_back(&rank);
  }
  for (const int idle : narrower.ranks) {
    if (std::ranges::any_of(uses, [&](const int* use) { return *use == idle; })) continue;
    const auto dropped =
        std::ranges::find_if(uses, [&](const int* use) { return !narrower.contains(*use); });
    if (dropped == uses.end()) return;
    const int old = **dropped;
    for (int* use : uses) *use = *use == old ? idle : *use;
  }
}

// Takes the ranks that `narrower` lacks out of the program, whose mesh it becomes. In other meshes,
// other ranks take their places. Does nothing if there are too few for that.
void drop_ranks(LayoutProgram& program, const MeshSpec& narrower) {
  for (const LayoutStep& step : program.steps) {
    if (step.mesh && step.mesh != program.mesh && step.mesh->size() > narrower.size()) return;
  }
  move_to_idle_ranks(program, narrower);
  const Renumbering ranks(program.mesh.size(), [&](int rank) { return narrower.contains(rank); });
  const auto renumber = [&](MeshSpec& mesh) {
    for (int& rank : mesh.ranks) rank = ranks(rank);
    for (int spare = 0; mesh.contains(-1); ++spare) {
      if (!mesh.contains(spare)) mesh.ranks[index_of(mesh.ranks, -1)] = spare;
    }
  };
  replace_mesh(program, MeshSpec(program.mesh), narrower);
  renumber(program.mesh);
  ranks.filter(program.holdings);
  for (LayoutStep& step : program.steps) {
    if (step.mesh) renumber(*step.mesh);
    ranks.filter(step.parts);
  }
}

// Leaves out the ranks at the last coordinate of a mesh dim, or the whole dim if its size is 1.
void narrow_mesh(LayoutProgram& program, const MeshSpec& mesh, int dim) {
  MeshSpec narrower = mesh;
  if (mesh.shape[dim] == 1) {
    if (mesh.shape.size() == 1) return;
    for (int index = 0; index < std::ssize(program.steps); ++index) {
      LayoutStep& step = program.steps[index];
      if (!step.takes_placements() || program.mesh_of(index) != mesh) continue;
      step.placements.erase(step.placements.begin() + dim);
    }
    drop_mesh_dim(narrower, dim);
    return replace_mesh(program, mesh, narrower);
  }
  const int last = --narrower.shape[dim];
  std::erase_if(narrower.ranks, [&](int rank) { return mesh.coordinate(rank)[dim] == last; });
  if (program.mesh_of(0) == mesh) {
    int& source = program.steps[0].source;
    source =
        narrower.contains(mesh.ranks[source]) ? index_of(narrower.ranks, mesh.ranks[source]) : 0;
  }
  if (mesh == program.mesh) return drop_ranks(program, narrower);
  replace_mesh(program, mesh, narrower);
}

bool mend(LayoutProgram& program) {
  std::vector<bool> taken(program.steps.size());
  for (int index = static_cast<int>(taken.size()); index-- > 0;) {
    LayoutStep& step = program.steps[index];
    const MeshSpec& mesh = program.mesh_of(index);
    if (step.takes_placements()) step.placements.resize(mesh.shape.size());
    fit_shards(step.placements, mesh, program.shape);
    if (!step.starts()) taken[step.input] = true;
    for (Part& part : step.parts) {
      if (!taken[index] && part.waiting == Waiting::kNever) part.waiting = Waiting::kWait;
    }
  }
  for (int index = 1; index < std::ssize(program.steps); ++index) {
    program.steps[index].in_list &= program.can_join_list(index);
  }
  const int64_t count = product(program.terms().stored_shape());
  if (program.corrupt && count > 0) *program.corrupt %= count;
  const absl::StatusOr<std::vector<Stage>> stages = stages_of(program);
  if (!stages.ok()) return false;
  // Otherwise the program could fail through no fault of the library.
  fix_orders_that_matter(program, *stages);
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

constexpr std::array<void (*)(LayoutStep&), 9> kPlainerSteps = {
    [](LayoutStep& step) { step.call = step.saves() ? LayoutCall::kRedistribute : step.call; },
    [](LayoutStep& step) { step.mesh.reset(); },
    [](LayoutStep& step) { step.in_list = false; },
    [](LayoutStep& step) { step.sizes_given = true; },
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

// Narrows a step's mesh, or with no step the program's.
void try_fewer_ranks(Shrinker<LayoutProgram>& shrinker, std::optional<int> step) {
  const LayoutProgram& best = shrinker.program();
  const auto mesh = [&] { return step ? best.mesh_of(*step) : best.mesh; };
  for (int dim = static_cast<int>(mesh().shape.size()); dim-- > 0;) {
    const size_t dims = mesh().shape.size();
    while (mesh().shape.size() == dims &&
           shrinker.try_edit([&](LayoutProgram& edited) { narrow_mesh(edited, mesh(), dim); })) {
    }
  }
  shrinker.try_edit([&](LayoutProgram& edited) {
    MeshSpec sorted = mesh();
    std::ranges::sort(sorted.ranks);
    replace_mesh(edited, mesh(), sorted);
  });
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
    for (int step = 0; step < std::ssize(best.steps); ++step) {
      if (best.steps[step].mesh) try_fewer_ranks(shrinker, step);
    }
    try_fewer_ranks(shrinker, std::nullopt);
    for (size_t dim = 0; dim < best.shape.size(); ++dim) {
      shrinker.try_shortening([dim](LayoutProgram& edited, Shorten shorten) {
        edited.shape[dim] = shorten(edited.shape[dim]);
      });
    }
    for (int step = 0; step < std::ssize(best.steps); ++step) try_plainer_step(shrinker, step);
    shrinker.try_on_ranks(kPlainerHoldings, std::mem_fn(&LayoutProgram::holdings));
    shrinker.try_edit([](LayoutProgram& edited) { edited.repeated_dim.reset(); });
  }
  return best;
}

}  // namespace funcol::tools
