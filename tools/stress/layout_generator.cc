#include "stress/layout_generator.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "stress/generator.h"
#include "stress/shapes.h"
#include "stress/step_generator.h"
#include "workload/float_format.h"
#include "workload/layouts/geometry.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

constexpr std::array kCastDTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                    DType::kFloat64};

// Scales `lengths` so that they add up to `total`.
Shape scaled_to(Shape lengths, int64_t total) {
  const int64_t sum = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  int64_t old_end = 0;
  int64_t new_end = 0;
  for (int64_t& length : lengths) {
    old_end += length;
    length = (sum == 0 ? total : old_end * total / sum) - new_end;
    new_end += length;
  }
  return lengths;
}

// For a shard with sections or sizes, after the shards of earlier mesh dims have been fitted.
Placement with_fitting_lengths(Placements placements, const MeshSpec& mesh, const Shape& shape,
                               int mesh_dim) {
  const Placement& shard = placements[mesh_dim];
  const std::optional<int64_t> length =
      length_to_cut(shape, with_front_dims(placements, shape.size()), mesh, mesh_dim);
  if (!length) return Shard(shard.dim());
  Shape lengths(listed_lengths(shard).begin(), listed_lengths(shard).end());
  if (shard.kind() == Placement::Kind::kSectionShard) {
    return SectionShard(shard.dim(), scaled_to(lengths, *length), shard.units());
  }
  lengths.resize(mesh.shape[mesh_dim]);
  return SizedShard(shard.dim(), scaled_to(lengths, *length));
}

class LayoutGenerator {
 public:
  LayoutGenerator(Random& random, const MeshSpec& mesh) : random_(random), mesh_(mesh) {}

  LayoutProgram draw() && {
    program_.mesh = mesh_;
    program_.dtype = random_.percent(30) ? random_.one_of(kCastDTypes) : random_.one_of(kAllDTypes);
    draw_global_shape();
    if (random_.percent(55)) draw_meshes();
    draw_first_step();
    const int steps = random_.between(first().call == LayoutCall::kFromLocal ? 2 : 1, 6);
    while (std::ssize(program_.steps) < steps) draw_next_step();
    draw_values();
    for (int rank = 0; rank < mesh_.size(); ++rank) program_.holdings.push_back(draw_holding(rank));
    for (int step = 0; step < steps; ++step) draw_parts(step);
    return std::move(program_);
  }

 private:
  const LayoutStep& first() const { return program_.steps[0]; }
  int ndim() const { return static_cast<int>(program_.shape.size()); }

  // Short dims leave shards short or empty, and a drawn count puts the whole, or each rank's share,
  // where algorithms change.
  void draw_global_shape() {
    const int dims = random_.one_of(std::array{0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4, 6});
    if (dims <= 4 && random_.percent(45)) {
      for (int dim = 0; dim < dims; ++dim) {
        program_.shape.push_back(random_.percent(3) ? 0 : random_.between(1, 13));
      }
      return;
    }
    int64_t count = draw_count(random_, program_.dtype, mesh_.size());
    if (random_.percent(50)) count *= mesh_.size();
    program_.shape = draw_shape(random_, count, dims);
  }

  // One or two more meshes. The second often has just the ranks that the first lacks.
  void draw_meshes() {
    meshes_ = {mesh_};
    std::vector<int> ranks = random_.permutation(mesh_.size());
    const int size = draw_mesh_size();
    add_mesh({ranks.begin(), ranks.begin() + size});
    if (size < mesh_.size() && random_.percent(50)) {
      add_mesh({ranks.begin() + size, ranks.end()});
    } else if (random_.percent(60)) {
      random_.shuffle(ranks);
      ranks.resize(draw_mesh_size());
      add_mesh(std::move(ranks));
    }
  }

  // A mesh of one rank exercises little, and so is rare.
  int draw_mesh_size() {
    const bool few = mesh_.size() <= 2 || random_.percent(15);
    return random_.between(few ? 1 : 2, mesh_.size());
  }

  void add_mesh(std::vector<int> ranks) {
    if (random_.percent(50)) std::ranges::sort(ranks);
    meshes_.push_back(draw_mesh(Random(random_.bits()), static_cast<int>(ranks.size())));
    meshes_.back().ranks = std::move(ranks);
  }

  // Unset for a dtype that cannot be reduced.
  std::optional<ReduceOp> draw_op() {
    if (is_float8(program_.dtype)) return std::nullopt;
    while (true) {
      const ReduceOp op = random_.percent(25) ? ReduceOp::kSum : random_.one_of(kAllReduceOps);
      if (can_fold(program_.dtype, op)) return op;
    }
  }

  // Sections and sizes are only proportions, until `fit_shards` scales them.
  Placement draw_chosen_shard(int dim, int64_t length, int coordinates) {
    const auto draw_unit = [&] {
      return 1 + random_.below(random_.percent(70) ? int64_t{3} : length + 1);
    };
    const int kind = random_.below(3);
    if (kind == 0) return UnitShard(dim, draw_unit());
    Shape lengths(kind == 1 ? coordinates : random_.between(1, 4));
    for (int64_t& part : lengths) part = random_.below(7);
    if (kind == 1) return SizedShard(dim, lengths);
    Shape units(random_.percent(50) ? 1 : lengths.size());
    std::ranges::generate(units, draw_unit);
    return SectionShard(dim, lengths, units);
  }

  // Gives the last step its placements, and perhaps a mesh.
  void draw_layout(int chance_of_partial) {
    LayoutStep& step = program_.steps.back();
    if (!meshes_.empty() && random_.percent(75)) step.mesh = random_.one_of(meshes_);
    const MeshSpec& mesh = program_.mesh_of(static_cast<int>(program_.steps.size()) - 1);
    // Most steps keep the op, so that terms stay unreduced along some mesh dims.
    if (!op_ || random_.percent(25)) op_ = draw_op();
    std::vector<Placement>& placements = step.placements;
    placements.resize(mesh.shape.size());
    // One favoured dim makes nested and strided shards common.
    const int favoured = random_.below(std::max(ndim(), 1));
    for (Placement& placement : placements) {
      if (op_ && random_.percent(chance_of_partial)) {
        placement = Partial(*op_);
      } else if (ndim() > 0 && random_.percent(70)) {
        const int dim = random_.percent(50) ? favoured : random_.below(ndim());
        const int written = random_.percent(30) ? dim - ndim() : dim;
        const bool strided = random_.percent(&placement == &placements.back() ? 5 : 45);
        placement = strided ? Placement(StridedShard(written, 1)) : Shard(written);
        if (strided || !random_.percent(45)) continue;
        placement = draw_chosen_shard(written, program_.shape[dim],
                                      mesh.shape[&placement - placements.data()]);
      }
    }
    fit_shards(placements, mesh, program_.shape);
  }

  void draw_first_step() {
    LayoutStep& step = program_.steps.emplace_back();
    if (random_.percent(30)) {
      step.call = LayoutCall::kDistribute;
      draw_layout(10);
      step.source = random_.below(program_.mesh_of(0).size());
      return;
    }
    draw_layout(35);
    step.agree = random_.percent(50);
    step.shape_given = !step.agree || random_.percent(40);
    const auto is_sized = [](const Placement& placement) { return !placement.sizes().empty(); };
    step.sizes_given =
        !step.agree || std::ranges::none_of(step.placements, is_sized) || random_.percent(30);
  }

  void draw_next_step() {
    using enum LayoutCall;
    const int index = static_cast<int>(program_.steps.size());
    LayoutStep& step = program_.steps.emplace_back();
    step.call =
        random_.one_of(std::array{kRedistribute, kRedistribute, kRedistribute, kRedistribute,
                                  kRedistribute, kSaveAndLoad, kUnshard, kFullTensor});
    step.input = random_.percent(65) ? index - 1 : random_.below(index);
    while (program_.steps[step.input].call == kFullTensor) --step.input;
    if (step.call == kUnshard) step.kept = random_.one_of(program_.mesh_of(index).names);
    if ((step.call == kUnshard && !kept_shard_fits(index)) ||
        (step.saves() && !can_save(program_.dtype))) {
      step = {.call = kRedistribute, .input = step.input};
    }
    if (step.takes_placements()) draw_layout(20);
    step.cast = program_.steps[index - 1].cast;
    step.in_list = program_.can_join_list(index) && random_.percent(80);
    if (step.in_list) return;
    step.cast.reset();
    if (is_real(program_.dtype) && random_.percent(30)) step.cast = random_.one_of(kCastDTypes);
  }

  // False if an unshard would keep sections or sizes that cut only a part of their dim.
  bool kept_shard_fits(int index) const {
    const int kept = index_of(program_.mesh_of(index).names, program_.steps[index].kept);
    // An earlier unshard has made the same check, or has replicated the mesh dim.
    const LayoutStep& maker = program_.steps[program_.steps[index].input];
    if (!maker.takes_placements()) return true;
    const Placement shard = with_front_dims(maker.placements, ndim())[kept];
    const Dims lengths = listed_lengths(shard);
    return lengths.empty() || std::accumulate(lengths.begin(), lengths.end(), int64_t{0}) ==
                                  program_.shape[shard.dim()];
  }

  void draw_values() {
    const std::vector<int> partial = partial_dims(first().placements);
    std::optional<ReduceOp> op;
    if (!partial.empty()) op = first().placements[partial[0]].op();
    const bool exact = random_.percent(45);
    program_.fill = draw_fill(random_, program_.dtype, op, exact);
    program_.seed = static_cast<uint32_t>(random_.bits());
    if (ndim() > 0 && random_.percent(10)) program_.repeated_dim = random_.below(ndim());
  }

  Holding draw_holding(int rank) {
    Holding holding = {.stream = random_.below(kStreamCount)};
    holding.result_stream = random_.percent(50) ? holding.stream : random_.below(kStreamCount);
    if (first().call == LayoutCall::kDistribute &&
        program_.mesh_of(0).ranks[first().source] != rank && random_.percent(50)) {
      holding.storage = Storage::kMeta;
      return holding;
    }
    holding.storage =
        random_.one_of(std::array{Storage::kOwned, Storage::kTemporary, Storage::kBorrowed});
    if (program_.repeated_dim && random_.percent(70)) {
      holding.layout = Layout::kExpanded;
      holding.axis = *program_.repeated_dim;
    } else if (random_.percent(45)) {
      holding.layout = ndim() == 0
                           ? Layout::kOffset
                           : random_.one_of(std::array{Layout::kOffset, Layout::kTransposed,
                                                       Layout::kStepped, Layout::kReversed});
      if (holding.has_axis()) holding.axis = random_.below(ndim());
      if (holding.layout == Layout::kReversed) holding.storage = Storage::kBorrowed;
    }
    return holding;
  }

  void draw_parts(int index) {
    using enum Waiting;
    LayoutStep& step = program_.steps[index];
    step.parts.resize(mesh_.size());
    if (random_.percent(8)) {
      const int late = random_.below(mesh_.size());
      step.parts[late].delay_us = 1 << random_.between(4, 12);
    }
    if (step.call == LayoutCall::kFromLocal) return;
    const bool taken = std::ranges::any_of(program_.steps, [index](const LayoutStep& later) {
      return !later.starts() && later.input == index;
    });
    const int chance_of_check = random_.one_of(std::array{0, 0, 0, 50, 100});
    for (Part& part : step.parts) {
      part.check_first = random_.percent(chance_of_check);
      part.waiting = taken && random_.percent(25)
                         ? kNever
                         : random_.one_of(std::array{kWait, kWait, kWait, kTake, kTake, kPoll,
                                                     kWaitFor, kThen, kWaitOn, kWaitOn});
      if (part.waiting != kNever && random_.percent(70)) part.lag = random_.between(1, 5);
    }
  }

  Random& random_;
  const MeshSpec& mesh_;
  // What steps may name. Empty if the program stays on `mesh_`.
  std::vector<MeshSpec> meshes_;
  LayoutProgram program_;
  std::optional<ReduceOp> op_;
};

}  // namespace

LayoutProgram draw_layout_program(Random& random, const MeshSpec& mesh) {
  return LayoutGenerator(random, mesh).draw();
}

bool order_is_moot(const LayoutProgram& program, const std::vector<Stage>& stages, int step) {
  const Stage& stage = stages[step];
  const int input = program.steps[step].input;
  const int terms = places_along(stages[input].mesh, stage.folded);
  if (terms == 1) return true;
  const ReduceOp op = stages[input].placements[stage.folded[0]].op();
  if (!order_matters(stage.dtype, op)) return true;
  // Only the first terms are known to be exact, and only until a cast rounds them.
  if (input != 0 || program.steps[0].call != LayoutCall::kFromLocal ||
      float_format(stage.dtype).mantissa_bits < float_format(program.dtype).mantissa_bits) {
    return false;
  }
  return program.fill == exact_fill(program.dtype, op) && !program.corrupt &&
         terms <= kMostExactTerms;
}

void fix_orders_that_matter(LayoutProgram& program, const std::vector<Stage>& stages) {
  for (int index = 1; index < std::ssize(stages); ++index) {
    if (order_is_moot(program, stages, index)) continue;
    LayoutStep& step = program.steps[index];
    step.any_order = false;
    if (step.saves()) step.call = LayoutCall::kRedistribute;
  }
}

LayoutProgram without_saves(LayoutProgram program) {
  for (LayoutStep& step : program.steps) {
    if (step.saves()) step.call = LayoutCall::kRedistribute;
  }
  return program;
}

void fit_shards(std::vector<Placement>& placements, const MeshSpec& mesh, const Shape& shape) {
  for (int mesh_dim = 0; mesh_dim < std::ssize(placements); ++mesh_dim) {
    Placement& placement = placements[mesh_dim];
    if (is_strided(placement)) {
      placement = StridedShard(
          placement.dim(),
          fitting_split_factor(with_front_dims(placements, shape.size()), mesh, mesh_dim));
    } else if (!listed_lengths(placement).empty()) {
      placement = with_fitting_lengths(placements, mesh, shape, mesh_dim);
    } else if (has_split_unit(shape, with_front_dims(placements, shape.size()), mesh, mesh_dim)) {
      placement = Shard(placement.dim());
    }
  }
}

}  // namespace funcol::tools
