#include <algorithm>
#include <array>
#include <utility>

#include "stress/layout_generator.h"
#include "stress/shrink.h"
#include "workload/layouts/geometry.h"
#include "workload/program/fill.h"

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

// Makes the first step a from_local whose result is `stage`.
void start_at(LayoutProgram& program, const Stage& stage) {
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
  const MeshSpec old = program.mesh;
  MeshSpec& mesh = program.mesh;
  if (old.shape[dim] == 1) {
    if (old.shape.size() == 1) return;
    mesh.names.erase(mesh.names.begin() + dim);
    mesh.shape.erase(mesh.shape.begin() + dim);
    for (LayoutStep& step : program.steps) {
      if (step.takes_placements()) step.placements.erase(step.placements.begin() + dim);
    }
    return;
  }
  int& source = program.steps[0].source;
  int source_rank = old.ranks[source];
  --mesh.shape[dim];
  for (int rank = old.size(); rank-- > 0;) {
    if (old.coordinate(rank)[dim] < mesh.shape[dim]) continue;
    std::erase(mesh.ranks, rank);
    for (int& other : mesh.ranks) other -= other > rank ? 1 : 0;
    source_rank = source_rank == rank ? -1 : source_rank - (source_rank > rank ? 1 : 0);
    program.holdings.erase(program.holdings.begin() + rank);
    for (LayoutStep& step : program.steps) step.parts.erase(step.parts.begin() + rank);
  }
  source = source_rank < 0 ? 0 : index_of(mesh.ranks, source_rank);
}

// Puts right what an edit has left stale.
void mend(LayoutProgram& program) {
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

// Greedy. Every edit takes something away, so shrinking comes to an end.
class LayoutShrinker {
 public:
  LayoutShrinker(LayoutProgram program, absl::FunctionRef<RerunResult(const LayoutProgram&)> rerun)
      : program_(std::move(program)), stages_(*stages_of(program_)), rerun_(rerun) {}

  LayoutProgram run() && {
    LayoutProgram before;
    while (program_ != before) {
      before = program_;
      drop_steps();
      drop_ranks();
      shorten_dims();
      for (int step = 0; step < step_count(); ++step) simplify_step(step);
      simplify_each(kPlainerHoldings,
                    [](LayoutProgram& edited) -> auto& { return edited.holdings; });
      accept([](LayoutProgram& edited) { edited.repeated_dim.reset(); });
      accept([](LayoutProgram& edited) { std::ranges::sort(edited.mesh.ranks); });
    }
    return before;
  }

 private:
  int step_count() const { return static_cast<int>(program_.steps.size()); }

  bool accept(absl::FunctionRef<void(LayoutProgram&)> edit) {
    LayoutProgram candidate = program_;
    edit(candidate);
    mend(candidate);
    if (given_up_ || candidate == program_) return false;
    absl::StatusOr<std::vector<Stage>> stages = stages_of(candidate);
    if (!stages.ok()) return false;
    // Otherwise the candidate could fail through no fault of the library.
    for (int step = 1; step < std::ssize(*stages); ++step) {
      candidate.steps[step].any_order &= order_is_moot(candidate, *stages, step);
    }
    const RerunResult outcome = rerun_(candidate);
    given_up_ = outcome == RerunResult::kGiveUp;
    if (outcome != RerunResult::kStillFails) return false;
    program_ = std::move(candidate);
    stages_ = *std::move(stages);
    return true;
  }

  void drop_steps() {
    for (int step = step_count() - 1; step > 0; --step) {
      if (accept([&](LayoutProgram& edited) { drop_step(edited, step); })) continue;
      if (program_.steps[step].input != 0) continue;
      accept([&](LayoutProgram& edited) {
        drop_step(edited, step);
        start_at(edited, stages_[step]);
      });
    }
    if (program_.steps[0].call == LayoutCall::kDistribute) {
      accept([&](LayoutProgram& edited) { start_at(edited, stages_[0]); });
    }
  }

  void drop_ranks() {
    for (int dim = static_cast<int>(program_.mesh.shape.size()); dim-- > 0;) {
      const size_t dims = program_.mesh.shape.size();
      while (program_.mesh.shape.size() == dims &&
             accept([dim](LayoutProgram& edited) { narrow_mesh(edited, dim); })) {
      }
    }
  }

  void shorten_dims() {
    for (size_t dim = 0; dim < program_.shape.size(); ++dim) {
      for (const auto& fraction : kShorterFractions) {
        while (accept([&](LayoutProgram& edited) {
          int64_t& length = edited.shape[dim];
          length =
              std::max(length * fraction.first / fraction.second, std::min<int64_t>(length, 1));
        })) {
        }
      }
    }
  }

  void simplify_step(int step) {
    for (const auto simplify : kPlainerSteps) {
      accept([&](LayoutProgram& edited) { simplify(edited.steps[step]); });
    }
    for (size_t dim = 0; dim < program_.steps[step].placements.size(); ++dim) {
      accept([&](LayoutProgram& edited) { edited.steps[step].placements[dim] = Replicate(); });
      accept([&](LayoutProgram& edited) {
        Placement& placement = edited.steps[step].placements[dim];
        if (placement.is_shard()) placement = Shard(stages_[step].placements[dim].dim());
      });
    }
    simplify_each(kPlainerTimings,
                  [step](LayoutProgram& edited) -> auto& { return edited.steps[step].parts; });
  }

  // Tries each edit on all ranks at once, and then rank by rank. `entries` returns the list to
  // edit, which has an entry for each rank.
  template <class Edits, class Entries>
  void simplify_each(const Edits& edits, Entries entries) {
    for (const auto edit : edits) {
      if (accept([&](LayoutProgram& edited) { std::ranges::for_each(entries(edited), edit); })) {
        continue;
      }
      for (int rank = 0; rank < program_.mesh.size(); ++rank) {
        accept([&](LayoutProgram& edited) { edit(entries(edited)[rank]); });
      }
    }
  }

  LayoutProgram program_;
  std::vector<Stage> stages_;
  absl::FunctionRef<RerunResult(const LayoutProgram&)> rerun_;
  bool given_up_ = false;
};

}  // namespace

LayoutProgram shrink(const LayoutProgram& program,
                     absl::FunctionRef<RerunResult(const LayoutProgram&)> rerun) {
  return LayoutShrinker(program, rerun).run();
}

LayoutProgram with_explicit_data(LayoutProgram program) {
  const Input terms = program.terms();
  if (product(terms.stored_shape()) <= kMostExplicitElements) {
    program.data = stored_values(terms, Damage::kIgnored);
  }
  return program;
}

}  // namespace funcol::tools
