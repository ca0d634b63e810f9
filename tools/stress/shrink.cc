#include "stress/shrink.h"

#include <algorithm>
#include <array>
#include <utility>

#include "stress/edits.h"
#include "workload/program/fill.h"

namespace funcol::tools {
namespace {

void make_contiguous(Part& part) {
  for (Input& input : part.inputs) {
    input.layout = Layout::kContiguous;
    input.axis = 0;
    if (product(input.shape) == 0) input.corrupt.reset();
  }
}

void make_owned(Part& part) {
  for (Input& input : part.inputs) input.storage = Storage::kOwned;
}

constexpr std::array<void (*)(Part&), 5> kPlainerInputs = {
    [](Part& part) { part.in_place = false; },
    [](Part& part) { part.sizes_given = false; },
    [](Part& part) { part.stream = part.result_stream = 0; },
    make_contiguous,
    make_owned,
};

// Greedy. Every edit takes something away, so shrinking comes to an end.
class Shrinker {
 public:
  Shrinker(Plan plan, absl::FunctionRef<RerunResult(const Program&)> rerun)
      : plan_(std::move(plan)), rerun_(rerun) {}

  Program run() && {
    Program before;
    while (program() != before) {
      before = program();
      for (int step = plan_.step_count() - 1; step >= 0; --step) accept(without_step(plan_, step));
      drop_ranks();
      for (int step = 0; step < plan_.step_count(); ++step) shorten_dims(step);
      for (int step = 0; step < plan_.step_count(); ++step) {
        drop_inputs(step);
        simplify_parts(step, kPlainerTimings);
        simplify_parts(step, kPlainerInputs);
      }
    }
    return before;
  }

 private:
  const Program& program() const { return plan_.program(); }

  bool accept(const Program& candidate) {
    if (given_up_ || candidate.steps.empty() || candidate == program()) return false;
    absl::StatusOr<Plan> plan = Plan::of(candidate);
    if (!plan.ok()) return false;
    const RerunResult outcome = rerun_(candidate);
    given_up_ = outcome == RerunResult::kGiveUp;
    if (outcome == RerunResult::kStillFails) plan_ = *std::move(plan);
    return outcome == RerunResult::kStillFails;
  }

  void shorten_dims(int step) {
    int ndim = 0;
    for (const Part& part : program().steps[step].parts) {
      for (const Input& input : part.inputs) ndim = std::max<int>(ndim, std::ssize(input.shape));
    }
    for (int dim = 0; dim < ndim; ++dim) {
      for (const auto& [numerator, denominator] : kShorterFractions) {
        while (accept(with_shorter_dim(plan_, step, dim, numerator, denominator))) {
        }
      }
    }
  }

  void drop_ranks() {
    for (int dim = static_cast<int>(program().mesh.shape.size()) - 1; dim >= 0; --dim) {
      for (int coordinate = program().mesh.shape[dim] - 1; coordinate >= 0; --coordinate) {
        // A tensor that is only just large enough cannot lose a rank's share.
        if (!accept(without_coordinate(plan_, dim, coordinate, Shares::kStay))) {
          accept(without_coordinate(plan_, dim, coordinate, Shares::kGrow));
        }
      }
    }
  }

  void drop_inputs(int step) {
    const bool each_rank = traits_of(program().steps[step].call).arity == Arity::kOneForEachSend;
    for (int rank = 0; rank < (each_rank ? program().mesh.size() : 1); ++rank) {
      for (int input = static_cast<int>(plan_.role(step, rank).inputs.size()); input-- > 0;) {
        accept(without_input(plan_, step, rank, input));
      }
    }
  }

  void simplify_parts(int step, absl::Span<void (*const)(Part&)> simplifications) {
    for (const auto simplify : simplifications) {
      Program all = program();
      std::ranges::for_each(all.steps[step].parts, simplify);
      if (accept(all)) continue;
      for (int rank = 0; rank < program().mesh.size(); ++rank) {
        Program one = program();
        simplify(one.steps[step].parts[rank]);
        accept(one);
      }
    }
  }

  Plan plan_;
  absl::FunctionRef<RerunResult(const Program&)> rerun_;
  bool given_up_ = false;
};

}  // namespace

Program shrink(const Plan& plan, absl::FunctionRef<RerunResult(const Program&)> rerun) {
  return Shrinker(plan, rerun).run();
}

Program with_explicit_data(Program program) {
  for (Step& step : program.steps) {
    for (Part& part : step.parts) {
      for (Input& input : part.inputs) {
        if (input.has_values() && product(input.stored_shape()) <= kMostExplicitElements) {
          input.data = stored_values(input, Damage::kIgnored);
        }
      }
    }
  }
  return program;
}

}  // namespace funcol::tools
