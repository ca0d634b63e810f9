#include "stress/layout_generator.h"

#include <algorithm>
#include <array>
#include <utility>

#include "stress/shapes.h"
#include "stress/step_generator.h"
#include "workload/float_format.h"
#include "workload/layouts/geometry.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

constexpr std::array kCastDTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                    DType::kFloat64};

class LayoutGenerator {
 public:
  LayoutGenerator(Random& random, const MeshSpec& mesh) : random_(random), mesh_(mesh) {}

  LayoutProgram draw() && {
    program_.mesh = mesh_;
    program_.dtype = random_.percent(30) ? random_.one_of(kCastDTypes) : random_.one_of(kAllDTypes);
    draw_global_shape();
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

  // Unset for a dtype that cannot be reduced.
  std::optional<ReduceOp> draw_op() {
    if (is_float8(program_.dtype)) return std::nullopt;
    while (true) {
      const ReduceOp op = random_.percent(25) ? ReduceOp::kSum : random_.one_of(kAllReduceOps);
      if (can_fold(program_.dtype, op)) return op;
    }
  }

  std::vector<Placement> draw_placements(int chance_of_partial) {
    // Most steps keep the op, so that terms stay unreduced along some mesh dims.
    if (!op_ || random_.percent(25)) op_ = draw_op();
    std::vector<Placement> placements(mesh_.shape.size());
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
      }
    }
    fit_strided_shards(placements, mesh_, ndim());
    return placements;
  }

  void draw_first_step() {
    LayoutStep step;
    if (random_.percent(30)) {
      step.call = LayoutCall::kDistribute;
      step.source = random_.below(mesh_.size());
    } else {
      step.agree = random_.percent(50);
      step.shape_given = !step.agree || random_.percent(40);
    }
    step.placements = draw_placements(step.call == LayoutCall::kFromLocal ? 35 : 10);
    program_.steps.push_back(std::move(step));
  }

  void draw_next_step() {
    using enum LayoutCall;
    LayoutStep step = {.call =
                           random_.one_of(std::array{kRedistribute, kRedistribute, kRedistribute,
                                                     kRedistribute, kUnshard, kFullTensor})};
    const int count = static_cast<int>(program_.steps.size());
    step.input = random_.percent(70) ? count - 1 : random_.below(count);
    while (program_.steps[step.input].call == kFullTensor) --step.input;
    if (step.call == kUnshard) step.kept = random_.one_of(mesh_.names);
    if (step.call == kRedistribute) step.placements = draw_placements(20);
    if (is_real(program_.dtype) && random_.percent(30)) step.cast = random_.one_of(kCastDTypes);
    program_.steps.push_back(std::move(step));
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
    if (first().call == LayoutCall::kDistribute && mesh_.ranks[first().source] != rank &&
        random_.percent(50)) {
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
  LayoutProgram program_;
  std::optional<ReduceOp> op_;
};

}  // namespace

LayoutProgram draw_layout_program(Random& random, const MeshSpec& mesh) {
  return LayoutGenerator(random, mesh).draw();
}

bool order_is_moot(const LayoutProgram& program, const std::vector<Stage>& stages, int step) {
  const Stage& stage = stages[step];
  const int terms = places_along(program.mesh, stage.folded);
  if (terms == 1) return true;
  const int input = program.steps[step].input;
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

void fit_strided_shards(std::vector<Placement>& placements, const MeshSpec& mesh, size_t ndim) {
  for (int mesh_dim = static_cast<int>(placements.size()); mesh_dim-- > 0;) {
    Placement& placement = placements[mesh_dim];
    if (!is_strided(placement)) continue;
    const int factor = fitting_split_factor(with_front_dims(placements, ndim), mesh, mesh_dim);
    placement = StridedShard(placement.dim(), factor);
  }
}

}  // namespace funcol::tools
