#include "stress/generator.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "stress/layout_generator.h"
#include "stress/random.h"
#include "stress/step_generator.h"
#include "workload/compare.h"
#include "workload/float_format.h"
#include "workload/layouts/layout_reference.h"
#include "workload/program/reference.h"

namespace funcol::tools {
namespace {

// A mesh lasts a few programs, so that its groups are seen both fresh and used.
constexpr int64_t kProgramsForEachMesh = 8;

enum class Purpose { kMesh, kSteps, kDamage, kLayouts };

Random random_for(const GeneratorOptions& options, Purpose purpose, int64_t index) {
  return Random(split_mix(split_mix(options.seed, static_cast<uint64_t>(purpose)), index));
}

int draw_divisor(Random& random, int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return random.one_of(divisors);
}

MeshSpec mesh_for(const GeneratorOptions& options, int64_t index) {
  if (options.mesh) return *options.mesh;
  return draw_mesh(random_for(options, Purpose::kMesh, index / kProgramsForEachMesh),
                   options.ranks);
}

bool damage_shows(const Plan& plan, int step) {
  Reference right(plan);
  Reference damaged(plan, Damage::kApplied);
  for (int rank = 0; rank < plan.program().mesh.size(); ++rank) {
    if (plan.program().steps[step].parts[rank].waiting == Waiting::kNever) continue;
    const std::vector<Recipe>& results = plan.role(step, rank).results;
    for (int index = 0; index < std::ssize(results); ++index) {
      if (results[index].type.meta) continue;
      if (!compare_elements(damaged.result(step, rank, index).bytes,
                            right.result(step, rank, index), {.any_nan = true})
               .ok()) {
        return true;
      }
    }
  }
  return false;
}

bool damage_shows(const LayoutProgram& program) {
  const std::vector<Stage> stages = *stages_of(program);
  const LayoutReference right(program, stages);
  const LayoutReference damaged(program, stages, Damage::kApplied);
  // Every rank checks the last step.
  const int last = static_cast<int>(stages.size()) - 1;
  return std::ranges::any_of(program.mesh.ranks, [&](int rank) {
    return !compare_elements(damaged.local(last, rank).bytes, right.local(last, rank),
                             {.any_nan = true})
                .ok();
  });
}

}  // namespace

MeshSpec draw_mesh(Random random, int ranks) {
  std::vector<std::string> names = {"dp", "tp", "pp"};
  names.resize(random.one_of(std::array{1, 1, 2, 2, 3}));
  std::vector<int> shape;
  int left = ranks;
  while (shape.size() + 1 < names.size()) {
    shape.push_back(draw_divisor(random, left));
    left /= shape.back();
  }
  shape.push_back(left);
  // Groups of one rank exercise little, so most meshes go without them.
  if (ranks > 1 && random.percent(85)) {
    std::erase(shape, 1);
    names.resize(shape.size());
  }
  return *MeshSpec::make(std::move(names), std::move(shape),
                         random.percent(40) ? random.permutation(ranks) : std::vector<int>());
}

Plan generate(const GeneratorOptions& options, int64_t index) {
  Plan plan(mesh_for(options, index));
  Random random = random_for(options, Purpose::kSteps, index);
  const int steps = random.between(1, 8);
  const StepOptions choices = {.on_gpus = options.on_gpus, .mostly_messages = random.percent(15)};
  // A refused step is drawn again. A barrier always fits, so this ends.
  while (plan.step_count() < steps) {
    plan.add(draw_step(random, plan, choices), options.max_step_bytes).IgnoreError();
  }
  return plan;
}

Plan generate_corrupted(const GeneratorOptions& options) {
  for (int64_t index = 0;; ++index) {
    Program program = generate(options, index).program();
    Random random = random_for(options, Purpose::kDamage, index);
    const int step = static_cast<int>(random.below(program.steps.size()));
    Part& part = program.steps[step].parts[random.below(program.mesh.size())];
    if (part.inputs.empty()) continue;
    Input& input = part.inputs[random.below(part.inputs.size())];
    if (!input.has_values() || product(input.shape) == 0) continue;
    // Another order of folding could round the damage away.
    if (program.steps[step].any_order && is_inexact(input.dtype)) continue;
    input.corrupt = random.below(product(input.stored_shape()));
    Plan plan = *Plan::of(program);
    if (damage_shows(plan, step)) return plan;
  }
}

LayoutProgram generate_layouts(const GeneratorOptions& options, int64_t index) {
  const MeshSpec mesh = mesh_for(options, index);
  Random random = random_for(options, Purpose::kLayouts, index);
  // A program that is too large is drawn again. Many tensors are empty or 0-d, so this ends.
  while (true) {
    LayoutProgram program = draw_layout_program(random, mesh);
    const absl::StatusOr<std::vector<Stage>> stages = stages_of(program, options.max_step_bytes);
    if (!stages.ok()) continue;
    for (LayoutStep& step : program.steps) {
      step.any_order = !step.starts() && !step.saves() && random.percent(75);
    }
    fix_orders_that_matter(program, *stages);
    return program;
  }
}

LayoutProgram generate_corrupted_layouts(const GeneratorOptions& options) {
  for (int64_t index = 0;; ++index) {
    LayoutProgram program = generate_layouts(options, index);
    if (product(program.shape) == 0) continue;
    program.corrupt =
        random_for(options, Purpose::kDamage, index).below(product(program.terms().stored_shape()));
    // Another order of folding could round the damage away.
    for (LayoutStep& step : program.steps) step.any_order &= !is_inexact(program.dtype);
    fix_orders_that_matter(program, *stages_of(program));
    if (damage_shows(program)) return program;
  }
}

}  // namespace funcol::tools
