#include "stress/step_generator.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "stress/delivery_generator.h"
#include "stress/shapes.h"
#include "workload/float_format.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

using enum CollectiveTraits::Trait;

// `parts` lengths that add up to `total`.
std::vector<int64_t> draw_splits(Random& random, int64_t total, int parts) {
  std::vector<int64_t> ends(parts, total);
  for (int part = 0; part < parts - 1; ++part) ends[part] = random.below(total + 1);
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

class StepGenerator {
 public:
  StepGenerator(Random& random, const Plan& plan, StepOptions options)
      : random_(random), plan_(plan), mesh_(plan.program().mesh), options_(options) {}

  Step draw() && {
    draw_call();
    const int sources = plan_.step_count() - options_.first_source;
    const bool chained =
        !step_.buffers && arity() != Arity::kNone && sources > 0 && random_.percent(60);
    if (chained) {
      link_to(options_.first_source + random_.below(sources));
    } else {
      draw_inputs();
    }
    if (premultiplied_) draw_premultipliers();
    const int chance_of_sizes = random_.one_of(std::array{0, 0, 50, 100});
    const int chance_of_overlap = random_.one_of(std::array{0, 50, 100});
    const int chance_of_check = random_.one_of(std::array{0, 0, 0, 50, 100});
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      Part& part = step_.parts[rank];
      const bool takes_sizes = step_.uneven || split_ || step_.call == Collective::kAllToAll;
      part.sizes_given = takes_sizes && !step_.buffers && random_.percent(chance_of_sizes);
      part.in_place = step_.buffers && is(kInPlace) && random_.percent(chance_of_overlap);
      part.check_first = random_.percent(chance_of_check);
      part.stream = random_.below(kStreamCount);
      part.result_stream = random_.percent(50) ? part.stream : random_.below(kStreamCount);
      // Not drawn, so that each seed keeps its program.
      part.same_stream = (part.result_stream + rank) % 2 == 1;
      part.any_shape = takes_any_shape(rank);
      draw_routes(rank);
      draw_waiting(part);
      if (lists_) draw_list_form(part);
    }
    if (matches_ && random_.percent(80)) draw_deliveries(random_, plan_, step_);
    if (matches_) draw_receive_timing();
    if (random_.percent(matches_ ? 25 : 8)) {
      const int late = random_.below(mesh_.size());
      step_.parts[late].delay_us = 1 << random_.between(4, 12);
    }
    return std::move(step_);
  }

 private:
  bool is(CollectiveTraits::Trait trait) const { return has(step_.call, trait); }
  Arity arity() const { return traits_of(step_.call).arity; }
  bool is_all_to_all() const { return step_.call == Collective::kAllToAllSingle; }
  int members() const { return static_cast<int>(members_of(mesh_, step_, 0)->size()); }
  int place_of(int rank) const { return index_of(*members_of(mesh_, step_, rank), rank); }

  // Follows from a stream's number, so that each seed keeps its program. The ranks of a rooted call
  // must agree.
  bool takes_any_shape(int rank) const {
    if (step_.buffers) return false;
    if (is(kReadsRootOnly)) return step_.parts[0].stream % 2 == 1;
    return arity() == Arity::kOneForEachSend && (step_.parts[rank].stream + rank) % 3 == 0;
  }

  void draw_call() {
    step_.call = static_cast<Collective>(random_.below(kCollectiveCount));
    // Reductions have the most combinations of dtype and op to get through.
    if (random_.percent(15)) {
      step_.call = random_.one_of(std::array{Collective::kAllReduce, Collective::kReduceScatter});
    }
    if (options_.mostly_messages && random_.percent(80)) {
      step_.call = random_.one_of(std::array{Collective::kSendRecv, Collective::kExchange});
    }
    step_.buffers = is(kOnBuffers) && random_.percent(36);
    lists_ = step_.buffers && has_list_form(step_.call) && random_.percent(55);
    matches_ = arity() == Arity::kOneForEachSend && !options_.on_gpus;
    burst_ = matches_ && random_.percent(4);
    if (options_.plain_groups) {
      draw_plain_group(random_, mesh_, step_);
    } else {
      step_.mesh_dims = mesh_.names;
      random_.shuffle(step_.mesh_dims);
      step_.mesh_dims.resize(random_.percent(65) ? 1 : 1 + random_.below(mesh_.names.size()));
      if (random_.percent(6)) step_.subgroup = random_.one_of(std::array{"red", "blue"});
    }
    if (is(kReduces)) {
      premultiplied_ = random_.percent(15);
      step_.op =
          premultiplied_ || random_.percent(20) ? ReduceOp::kSum : random_.one_of(kAllReduceOps);
    }
    const bool exact = members() <= kMostExactTerms || !order_matters(DType::kFloat32, step_.op);
    step_.any_order = is(kReduces) && exact && random_.percent(65);
    if (is(kRooted)) step_.root = random_.below(members());
    if (step_.call == Collective::kPermute) step_.destinations = random_.permutation(members());
    step_.uneven = is(kMayBeUneven) && (lists_ || !step_.buffers) && random_.percent(40);
    split_ = (is_all_to_all() || (lists_ && is(kSplitsInput))) && random_.percent(55);
    step_.parts.resize(mesh_.size());
  }

  void draw_dim(int ndim) {
    ndim = std::max(ndim, 1);
    if (is(kTakesDim) && !step_.buffers) step_.dim = random_.between(-ndim, ndim - 1);
  }

  int draw_input_count() {
    switch (arity()) {
      case Arity::kNone:
        return 0;
      case Arity::kOne:
        return 1;
      case Arity::kOneForEachMember:
        return members();
      case Arity::kSeveral:
        return random_.percent(5) ? random_.between(5, 40) : random_.between(1, 4);
      default:
        if (step_.call == Collective::kSendRecv && members() == 1) return 0;
        return random_.between(0, burst_ ? 150 : options_.mostly_messages ? 6 : 3);
    }
  }

  void link_to(int earlier) {
    const Step& source = plan_.program().steps[earlier];
    // Only the same root can go on with a result that the other ranks lack.
    if (has(source.call, kRooted) && is(kReadsRootOnly) && random_.percent(70)) {
      step_.mesh_dims = source.mesh_dims;
      step_.on_world = source.on_world;
      step_.root = source.root;
    }
    const bool whole_list = arity() == Arity::kSeveral && random_.percent(70);
    const int wanted = draw_input_count();
    const int first = arity() == Arity::kOne ? random_.below(8) : 0;
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      const int results = static_cast<int>(plan_.role(earlier, rank).results.size());
      if (results == 0 && arity() == Arity::kOneForEachSend) continue;
      for (int index = 0; index < (whole_list ? results : wanted); ++index) {
        step_.parts[rank].inputs.push_back(
            {.link = Link{earlier, (first + index) % std::max(results, 1)}});
      }
    }
    const std::vector<Input>& inputs = step_.parts[0].inputs;
    draw_dim(inputs.empty() ? 1 : static_cast<int>(shape_of(inputs[0], 0).size()));
  }

  // Empty for a link to nothing.
  Shape shape_of(const Input& input, int rank) const {
    if (!input.link) return input.shape;
    const std::vector<Recipe>& results = plan_.role(input.link->step, rank).results;
    return input.link->result < std::ssize(results) ? results[input.link->result].type.shape
                                                    : Shape{};
  }

  // Does nothing if an earlier result that is an input has the wrong dtype.
  void draw_premultipliers() {
    for (const Input& input : step_.parts[0].inputs) {
      DType dtype = input.dtype;
      if (input.link) {
        const std::vector<Recipe>& results = plan_.role(input.link->step, 0).results;
        if (input.link->result >= std::ssize(results)) return;
        dtype = results[input.link->result].type.dtype;
      }
      if (!is_inexact(dtype)) return;
    }
    // One power of two for all ranks leaves a sum exact.
    const double common = random_.one_of(std::array{0.5, -0.25});
    for (Part& part : step_.parts) {
      part.premultiplier =
          step_.any_order ? common : static_cast<double>(random_.between(-30, 30)) / 7;
    }
  }

  DType draw_dtype() {
    while (true) {
      const DType dtype = random_.one_of(kAllDTypes);
      if (premultiplied_ && !is_inexact(dtype)) continue;
      if (!is(kReduces) || can_fold(dtype, step_.op)) return dtype;
    }
  }

  int draw_ndim() {
    if (step_.buffers) return 1;
    const int ndim = random_.one_of(std::array{0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 6});
    return is(kSplitsInput) || step_.uneven ? std::max(ndim, 1) : ndim;
  }

  // The dtype, shape and fill that the ranks' inputs start from.
  Input draw_model(DType dtype, int ndim) {
    int64_t count = draw_count(random_, dtype, members());
    if (burst_) count %= 100;
    // An all-reduce may work on one piece for each member.
    if (step_.call == Collective::kAllReduce && random_.percent(15)) count *= members();
    Input model = {.dtype = dtype, .shape = draw_shape(random_, count, ndim)};
    if (is(kSplitsInput)) model.shape[front_dim(step_, ndim)] *= members();
    model.fill = draw_fill(random_, dtype, is(kReduces) ? std::optional(step_.op) : std::nullopt,
                           step_.any_order);
    return model;
  }

  void draw_inputs() {
    const int ndim = draw_ndim();
    draw_dim(ndim);
    const Input model = draw_model(draw_dtype(), ndim);
    const bool ragged = random_.percent(60);
    std::vector<Input> models(draw_input_count(), model);
    for (size_t index = 1; index < models.size(); ++index) {
      if (arity() == Arity::kSeveral) {
        const DType dtype = random_.percent(50) ? model.dtype : draw_dtype();
        models[index] = draw_model(dtype, ndim + random_.below(2));
      } else if (ragged) {
        vary_shape(models[index].shape);
      }
    }
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      std::vector<Input>& inputs = step_.parts[rank].inputs;
      inputs = arity() == Arity::kOneForEachSend ? draw_sends(model) : models;
      const bool unread = is(kReadsRootOnly) && place_of(rank) != step_.root;
      for (Input& input : inputs) {
        if (ragged && step_.call == Collective::kAllToAll) vary_shape(input.shape);
        if (step_.uneven || (split_ && is_all_to_all()))
          vary_length(input.shape[front_dim(step_, ndim)]);
        draw_form(input, unread);
      }
    }
  }

  std::vector<Input> draw_sends(const Input& model) {
    std::vector<Input> sends(draw_input_count(), model);
    for (Input& input : sends) {
      if (random_.percent(20)) input.dtype = draw_dtype();
      if (random_.percent(50)) vary_shape(input.shape);
    }
    return sends;
  }

  void vary_length(int64_t& length) {
    const int64_t shorter = random_.below(length + 1);
    length =
        random_.one_of(std::array<int64_t, 6>{0, shorter, shorter, length, length, length + 1});
  }

  void vary_shape(Shape& shape) {
    if (shape.empty() || random_.percent(10)) {
      const int ndim = draw_ndim();
      shape = draw_shape(random_, random_.below(40), ndim);
    } else {
      vary_length(shape[random_.below(shape.size())]);
    }
  }

  void draw_form(Input& input, bool unread) {
    if (unread && random_.percent(50)) {
      input = {.dtype = input.dtype, .shape = input.shape, .storage = Storage::kMeta};
      return;
    }
    input.seed = static_cast<uint32_t>(random_.bits());
    input.storage =
        random_.one_of(std::array{Storage::kOwned, Storage::kTemporary, Storage::kBorrowed});
    if (random_.percent(45)) draw_layout(input);
    if (step_.buffers || input.storage == Storage::kBorrowed || random_.percent(80)) return;
    const DType stored_as = random_.one_of(kAllDTypes);
    if (element_size(stored_as) <= element_size(input.dtype)) input.stored_as = stored_as;
  }

  void draw_layout(Input& input) {
    const bool any_layout = !step_.buffers && !input.shape.empty();
    input.layout =
        any_layout ? static_cast<Layout>(random_.below(kLayoutNames.size())) : Layout::kOffset;
    if (input.has_axis()) input.axis = static_cast<int>(random_.below(input.shape.size()));
    if (input.layout == Layout::kReversed) input.storage = Storage::kBorrowed;
  }

  // Where a rank's data goes, in calls that let each rank choose.
  void draw_routes(int rank) {
    Part& part = step_.parts[rank];
    if (split_ && !is_all_to_all() && rank > 0) {
      part.splits = step_.parts[0].splits;
    } else if (split_) {
      part.splits = draw_splits(random_, at_least_1d(shape_of(part.inputs[0], rank))[0], members());
    }
    if (arity() != Arity::kOneForEachSend) return;
    const int nearest = step_.call == Collective::kSendRecv ? 1 : 0;
    const int farthest = burst_ ? 1 : members() - 1;
    while (part.peers.size() < part.inputs.size()) {
      part.peers.push_back((place_of(rank) + random_.between(nearest, farthest)) % members());
    }
  }

  void draw_list_form(Part& part) {
    part.list = random_.percent(50) ? ListForm::kSplit : ListForm::kApart;
    // An all-to-all with counts matches a list form.
    if (split_ && is_all_to_all() && random_.percent(25)) part.list = ListForm::kNone;
  }

  void draw_receive_timing() {
    const int chance_of_waits = random_.one_of(std::array{0, 50, 100});
    for (Part& part : step_.parts) {
      part.one_at_a_time = step_.call == Collective::kSendRecv && random_.percent(chance_of_waits);
      part.timeout_from_wait = step_.buffers && part.waits() && random_.percent(25);
    }
  }

  void draw_waiting(Part& part) {
    using enum Waiting;
    part.waiting =
        step_.buffers
            ? random_.one_of(
                  std::array{kWait, kWait, kWait, kPoll, kWaitFor, kThen, kNever, kWaitOn, kWaitOn})
            : random_.one_of(std::array{kWait, kWait, kWait, kWait, kTake, kTake, kPoll, kWaitFor,
                                        kThen, kNever, kWaitOn, kWaitOn, kWaitOn});
    if (part.waiting != kNever && random_.percent(60)) part.lag = random_.between(1, 6);
  }

  Random& random_;
  const Plan& plan_;
  const MeshSpec& mesh_;
  const StepOptions options_;
  Step step_;
  // Whether the call gives splits, and whether it takes its list form.
  bool split_ = false;
  bool lists_ = false;
  // Whether a sum is to have premultipliers.
  bool premultiplied_ = false;
  // Whether the step has messages that may use the host's ways of matching.
  bool matches_ = false;
  // Whether ranks send a neighbour more small messages than one round of matching can offer.
  bool burst_ = false;
};

}  // namespace

Fill exact_fill(DType dtype, ReduceOp op) {
  if (op == ReduceOp::kProduct) return Fill::kFactors;
  // NCCL rounds a sum of bfloat16 at each step.
  return dtype == DType::kFloat16 ? Fill::kLarge : Fill::kAddends;
}

// Plain random bits make most reductions overflow or saturate, which hides a lost term.
Fill draw_fill(Random& random, DType dtype, std::optional<ReduceOp> op, bool any_order) {
  using enum Fill;
  if (!op) return dtype == DType::kBool || random.percent(50) ? kBits : kModerate;
  if (dtype == DType::kBool) return random.one_of(std::array{kBits, kSparse, kDense});
  if (any_order && order_matters(dtype, *op)) return exact_fill(dtype, *op);
  if (op == ReduceOp::kBitAnd) return kDense;
  if (op == ReduceOp::kBitOr) return kSparse;
  return random.one_of(std::array{kModerate, kModerate, kModerate, kModerate, kBits, kBits, kSparse,
                                  kEdges, kEdges, kZeros});
}

void draw_plain_group(Random& random, const MeshSpec& mesh, Step& step) {
  std::vector<std::string> dims;
  for (size_t dim = 0; dim < mesh.names.size(); ++dim) {
    if (mesh.shape[dim] > 1) dims.push_back(mesh.names[dim]);
  }
  step.on_world = dims.empty() || random.percent(25);
  step.mesh_dims.clear();
  if (!step.on_world) step.mesh_dims.push_back(random.one_of(dims));
}

Step draw_step(Random& random, const Plan& plan, StepOptions options) {
  return StepGenerator(random, plan, options).draw();
}

}  // namespace funcol::tools
