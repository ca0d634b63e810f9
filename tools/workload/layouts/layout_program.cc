#include "workload/layouts/layout_program.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "workload/float_format.h"
#include "workload/layouts/geometry.h"
#include "workload/program/checks.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

using detail::invalid;

bool has_dim(const Shape& shape, int dim) { return dim >= 0 && dim < std::ssize(shape); }

absl::StatusOr<std::vector<Placement>> requested_placements(const LayoutProgram& program,
                                                            const LayoutStep& step,
                                                            const MeshSpec& mesh,
                                                            const Stage& input) {
  if (step.takes_placements()) {
    if (step.placements.size() != mesh.shape.size()) {
      return invalid("it has ", step.placements.size(), " placements for ", mesh.shape.size(),
                     " mesh dims");
    }
    return with_front_dims(step.placements, program.shape.size());
  }
  std::vector<Placement> placements(mesh.shape.size());
  if (step.call == LayoutCall::kUnshard) {
    FUNCOL_RETURN_IF_ERROR(mesh.members(mesh.ranks[0], {step.kept}).status());
    const int kept = index_of(mesh.names, step.kept);
    const Placement& own = input.placements[kept];
    // With the other shards gone, a strided shard becomes a plain shard.
    placements[kept] = is_strided(own) ? Shard(own.dim()) : own;
  }
  return placements;
}

absl::Status check_chosen_shard(const Shape& shape, const Stage& stage, int mesh_dim) {
  const Placement& own = stage.placements[mesh_dim];
  if (own.sections().size() > kMaxSections) {
    return invalid("a shard has more sections than the limit of ", kMaxSections);
  }
  if (std::ranges::any_of(own.units(), [](int64_t unit) { return unit < 1; })) {
    return invalid(own, " has a unit that is not positive");
  }
  if (has_split_unit(shape, stage.placements, stage.mesh, mesh_dim)) {
    return invalid("earlier mesh dims split a unit of ", own);
  }
  if (own.kind() == Placement::Kind::kUnitShard) return absl::OkStatus();
  if (own.kind() == Placement::Kind::kSizedShard) {
    if (std::ssize(own.sizes()) != stage.mesh.shape[mesh_dim]) {
      return invalid(own, " needs ", stage.mesh.shape[mesh_dim], " sizes");
    }
  } else if (own.sections().empty() || own.units().size() != own.sections().size()) {
    return invalid(own, " needs sections, and one unit for all or for each");
  }
  const std::optional<int64_t> length =
      length_to_cut(shape, stage.placements, stage.mesh, mesh_dim);
  if (!length) return invalid("earlier mesh dims leave parts of different lengths to ", own);
  absl::int128 sum = 0;
  for (const int64_t part : listed_lengths(own)) {
    if (part < 0) return invalid(own, " has a negative length");
    sum += part;
  }
  return sum == *length ? absl::OkStatus() : invalid(own, " does not add up to ", *length);
}

absl::Status check_placement(const LayoutProgram& program, const Stage& stage, int mesh_dim) {
  const Placement& own = stage.placements[mesh_dim];
  if (own.is_partial() && !can_fold(stage.dtype, own.op())) {
    return invalid(stage.dtype, " has no ", own.op());
  }
  if (own.is_shard() && !has_dim(program.shape, own.dim())) {
    return invalid("shape ", bracketed(program.shape), " lacks the dim that mesh dim ", mesh_dim,
                   " shards");
  }
  for (const Placement& earlier : Placements(stage.placements).first(mesh_dim)) {
    if (own.is_partial() && earlier.is_partial() && earlier != own) {
      return invalid(placements_text(stage.placements), " mixes reduce ops");
    }
  }
  if (is_chosen(own)) return check_chosen_shard(program.shape, stage, mesh_dim);
  if (is_strided(own) &&
      own.split_factor() != fitting_split_factor(stage.placements, stage.mesh, mesh_dim)) {
    return invalid("the split factor of ", own, " does not fit ",
                   placements_text(stage.placements));
  }
  return absl::OkStatus();
}

absl::StatusOr<Stage> stage_after(const LayoutProgram& program, const LayoutStep& step,
                                  const Stage& input) {
  if (step.cast && !(is_real(input.dtype) && is_real(*step.cast))) {
    return invalid(input.dtype, " cannot be cast to ", *step.cast);
  }
  if (step.saves() && !can_save(input.dtype)) return invalid(input.dtype, " cannot be saved");
  Stage stage = {.dtype = step.cast.value_or(input.dtype), .mesh = step.mesh.value_or(input.mesh)};
  if (step.source < 0 || step.source >= stage.mesh.size()) {
    return invalid("the mesh has no place ", step.source);
  }
  FUNCOL_ASSIGN_OR_RETURN(stage.placements, requested_placements(program, step, stage.mesh, input));
  for (int dim = 0; dim < std::ssize(stage.placements); ++dim) {
    FUNCOL_RETURN_IF_ERROR(check_placement(program, stage, dim));
  }
  stage.leaves_mesh = step.saves() || stage.mesh != input.mesh;
  const auto changed_partials = [&](Placements placements) {
    std::vector<int> dims = partial_dims(placements);
    std::erase_if(dims, [&](int dim) {
      return !stage.leaves_mesh && input.placements[dim] == stage.placements[dim];
    });
    return dims;
  };
  if (step.call != LayoutCall::kFromLocal) {
    stage.folded = changed_partials(input.placements);
    stage.spread = changed_partials(stage.placements);
  }
  stage.computed = input.computed || stage.dtype != input.dtype || !stage.folded.empty() ||
                   !stage.spread.empty();
  return stage;
}

absl::Status check_step_order(const LayoutProgram& program, int index) {
  const LayoutStep& step = program.steps[index];
  if (step.starts() != (index == 0)) {
    return invalid("the first step, and no other, is from_local or distribute_tensor");
  }
  if (index > 0 && (step.input < 0 || step.input >= index ||
                    program.steps[step.input].call == LayoutCall::kFullTensor)) {
    return invalid("its input, step ", step.input, ", is not an earlier DTensor");
  }
  if (step.in_list && !program.can_join_list(index)) {
    return invalid("a list is of redistribute steps with one dtype, whose inputs come before it");
  }
  if (!step.agree && !step.sizes_given) return invalid("ranks that do not agree need the sizes");
  if (!step.agree && !step.shape_given) return invalid("ranks that do not agree need the shape");
  const auto takes_it = [index](const LayoutStep& later) {
    return !later.starts() && later.input == index;
  };
  if ((step.call == LayoutCall::kFromLocal || !std::ranges::all_of(step.parts, &Part::waits)) &&
      std::ranges::none_of(program.steps, takes_it)) {
    return invalid("its result would go unchecked, since no later step takes it");
  }
  return absl::OkStatus();
}

absl::Status check_holding(const LayoutProgram& program, int rank) {
  const Holding& holding = program.holdings[rank];
  const LayoutStep& first = program.steps[0];
  if (holding.storage == Storage::kMeta &&
      (first.call == LayoutCall::kFromLocal || program.mesh_of(0).ranks[first.source] == rank)) {
    return invalid("it holds a meta tensor, but its data is read");
  }
  if (holding.layout == Layout::kExpanded && holding.axis != program.repeated_dim) {
    return invalid("only the repeated dim can be expanded");
  }
  return check_input({.shape = program.shape,
                      .layout = holding.layout,
                      .axis = holding.axis,
                      .storage = holding.storage});
}

absl::Status check_values(const LayoutProgram& program) {
  if (program.repeated_dim && !has_dim(program.shape, *program.repeated_dim)) {
    return invalid("shape ", bracketed(program.shape), " has no dim ", *program.repeated_dim,
                   " to repeat");
  }
  FUNCOL_RETURN_IF_ERROR(check_input(program.terms()));
  for (int rank = 0; rank < program.mesh.size(); ++rank) {
    const absl::Status status = check_holding(program, rank);
    if (!status.ok()) return detail::with_context(status, detail::text("rank ", rank));
  }
  return absl::OkStatus();
}

}  // namespace

Input LayoutProgram::terms() const {
  Input input = {.dtype = dtype, .shape = shape, .data = data, .fill = fill, .seed = seed};
  const bool given = steps[0].call == LayoutCall::kFromLocal;
  input.shape.insert(input.shape.begin(),
                     given ? places_along(mesh_of(0), partial_dims(steps[0].placements)) : 1);
  if (repeated_dim) {
    input.layout = Layout::kExpanded;
    input.axis = *repeated_dim + 1;
  }
  input.corrupt = corrupt;
  return input;
}

const MeshSpec& LayoutProgram::mesh_of(int step) const {
  while (step > 0 && !steps[step].mesh) step = steps[step].input;
  const std::optional<MeshSpec>& named = steps[step].mesh;
  return named ? *named : mesh;
}

bool LayoutProgram::can_join_list(int step) const {
  int first = step - 1;
  while (first > 0 && steps[first].in_list) --first;
  return first > steps[step].input && steps[first].call == LayoutCall::kRedistribute &&
         steps[step].call == LayoutCall::kRedistribute && steps[first].cast == steps[step].cast;
}

absl::StatusOr<std::vector<Stage>> stages_of(const LayoutProgram& program, int64_t max_bytes) {
  FUNCOL_RETURN_IF_ERROR(checked_count(program.shape).status());
  if (program.steps.empty()) return invalid("a program needs a step");
  // A repeated dim stores one slice even if its length is 0.
  Shape held = program.shape;
  if (program.repeated_dim && has_dim(held, *program.repeated_dim)) {
    held[*program.repeated_dim] = std::max<int64_t>(held[*program.repeated_dim], 1);
  }
  const Stage whole = {program.dtype, program.mesh_of(0),
                       std::vector<Placement>(program.mesh_of(0).shape.size())};
  std::vector<Stage> stages;
  int64_t bytes = 0;
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    const LayoutStep& step = program.steps[index];
    const absl::Status ordered = check_step_order(program, index);
    absl::StatusOr<Stage> stage =
        ordered.ok() ? stage_after(program, step, index == 0 ? whole : stages[step.input])
                     : ordered;
    if (!stage.ok()) return detail::with_context(stage.status(), detail::text("step ", index));
    bytes += product(held) * element_size(stage->dtype) *
             places_along(stage->mesh, partial_dims(stage->placements)) * program.mesh.size();
    if (bytes > max_bytes) {
      return invalid("the program's tensors take more than the limit of ", max_bytes >> 20, " MiB");
    }
    stages.push_back(*std::move(stage));
  }
  FUNCOL_RETURN_IF_ERROR(check_values(program));
  return stages;
}

}  // namespace funcol::tools
