#include "workload/layouts/layout_runner.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/status.h"
#include "funcol/mesh/dtensor.h"
#include "workload/compare.h"
#include "workload/layouts/geometry.h"
#include "workload/layouts/layout_reference.h"
#include "workload/program/action.h"
#include "workload/program/staged_input.h"

namespace funcol::tools {
namespace {

using detail::text;
using detail::with_context;

// What a rank gives to the first step.
Input first_input(const LayoutProgram& program, const Stage& stage, int rank) {
  const MeshSpec& mesh = program.mesh;
  const Holding& holding = program.holdings[rank];
  const LayoutStep& step = program.steps[0];
  Input input = {.dtype = program.dtype,
                 .shape = program.shape,
                 .seed = static_cast<uint32_t>(program.seed + rank + 1),
                 .layout = holding.layout,
                 .axis = holding.axis,
                 .storage = holding.storage};
  Box box = {Shape(program.shape.size()), program.shape};
  int term = 0;
  if (step.call == LayoutCall::kFromLocal) {
    box = box_at(program.shape, stage.placements, mesh, rank);
    term = place_along(mesh, partial_dims(stage.placements), rank);
  } else if (mesh.ranks[step.source] != rank) {
    // This rank gets values of its own, which no result may show.
    return input;
  }
  input.shape = box.shape;
  if (product(box.shape) == 0) return input;
  box.shape = input.stored_shape();
  input.data = cut(first_terms(program, Damage::kApplied)[term], box);
  return input;
}

// After a problem a rank still makes every call, so that no other rank is left waiting.
class LayoutRunner {
 public:
  LayoutRunner(const LayoutProgram& program, std::vector<Stage> stages, const DeviceMesh& mesh,
               int rank)
      : program_(program),
        stages_(std::move(stages)),
        mesh_(mesh),
        rank_(rank),
        input_(first_input(program, stages_[0], rank)),
        runs_(stages_.size()) {}

  // Makes the input and the expected results ahead, so that calls can follow each other closely.
  absl::Status prepare() {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh_.group(0));
    const Holding& holding = program_.holdings[rank_];
    FUNCOL_ASSIGN_OR_RETURN(call_stream_, get_device_stream(group.device(), holding.stream));
    FUNCOL_ASSIGN_OR_RETURN(result_stream_,
                            get_device_stream(group.device(), holding.result_stream));
    const LayoutReference reference(program_, stages_);
    for (int index = 0; index < step_count(); ++index) {
      if (waits(index)) runs_[index].expected = reference.local(index, rank_);
      if (index > 0) runs_[program_.steps[index].input].last_use = index;
    }
    FUNCOL_ASSIGN_OR_RETURN(staged_, StagedInput::make(input_, /*watched=*/true, call_stream_));
    return absl::OkStatus();
  }

  absl::Status run() {
    for (int index = 0; index < step_count(); ++index) {
      start(index);
      // Newest first, so that waits come out of order.
      for (int earlier = index; earlier >= 0; --earlier) {
        const int due = std::min(earlier + part(earlier).lag, step_count() - 1);
        if (due != index || !waits(earlier)) continue;
        const auto finish_step = [&](auto& future) { return finish(earlier, std::move(future)); };
        runs_[earlier].status = std::visit(finish_step, runs_[earlier].pending);
      }
    }
    for (int index = 0; index < step_count(); ++index) {
      FUNCOL_RETURN_IF_ERROR(with_context(runs_[index].status, describe(index)));
    }
    // Each call has been waited for, or else a call that took its result has.
    const absl::Status untouched = staged_.check_and_overwrite(result_stream_.stream);
    if (!untouched.ok()) return with_context(untouched, "the memory of the input was changed");
    for (int index = 0; index < step_count(); ++index) {
      if (!waits(index)) continue;
      // Results may share storage, across ranks too, but writing one result must not change
      // another.
      absl::Status status = check_result(index);
      if (status.ok()) status = scribble(runs_[index].result, result_stream_.stream);
      if (!status.ok()) return with_context(status, describe(index) + ", after its wait");
    }
    return absl::OkStatus();
  }

 private:
  struct StepRun {
    Array expected;
    // The last step that takes this step's result. Later steps take `handed_on`.
    int last_use = -1;
    Future<DTensor> handed_on;
    // The future that this rank waits for.
    std::variant<Future<DTensor>, Future<Tensor>> pending;
    Tensor result;
    absl::Status status;
  };

  int step_count() const { return static_cast<int>(runs_.size()); }
  const Part& part(int index) const { return program_.steps[index].parts[rank_]; }
  bool waits(int index) const {
    return program_.steps[index].call != LayoutCall::kFromLocal && part(index).waits();
  }

  void start(int index) {
    const LayoutStep& step = program_.steps[index];
    StepRun& run = runs_[index];
    absl::SleepFor(absl::Microseconds(part(index).delay_us));
    if (step.call == LayoutCall::kFromLocal) {
      wrapped_ = wrap(step);
      run.status = wrapped_.ok() ? check_layout(*wrapped_, index) : wrapped_.status();
    } else if (step.call == LayoutCall::kFullTensor) {
      run.pending = full_tensor(operand(index), options(index));
    } else {
      const Future<DTensor> future = start_dtensor_call(index);
      if (run.last_use >= 0) run.handed_on = future;
      if (waits(index)) run.pending = future;
    }
  }

  absl::StatusOr<DTensor> wrap(const LayoutStep& step) {
    FUNCOL_ASSIGN_OR_RETURN(Tensor local, staged_.take());
    // from_local reads replicas on their current stream, and a borrowed tensor has none yet.
    local.use_on(call_stream_.stream);
    FromLocalOptions given = {.agree = step.agree};
    if (step.shape_given) given.shape = program_.shape;
    return DTensor::from_local(std::move(local), mesh_, step.placements, given);
  }

  Future<DTensor> start_dtensor_call(int index) {
    const LayoutStep& step = program_.steps[index];
    if (step.call == LayoutCall::kDistribute) {
      return distribute_tensor(staged_.take(), mesh_, step.placements,
                               {.stream = call_stream_.stream,
                                .check_first = part(index).check_first,
                                .source = step.source});
    }
    return step.call == LayoutCall::kUnshard
               ? unshard(operand(index), step.kept, options(index))
               : redistribute(operand(index), step.placements, options(index));
  }

  // The last call to take a result gets the only handle, unless this rank also waits for it.
  DTensorOperand operand(int index) {
    const int input = program_.steps[index].input;
    const bool last = runs_[input].last_use == index;
    if (program_.steps[input].call == LayoutCall::kFromLocal) {
      return last ? std::exchange(wrapped_, absl::StatusOr<DTensor>()) : wrapped_;
    }
    return last ? std::exchange(runs_[input].handed_on, {}) : runs_[input].handed_on;
  }

  RedistributeOptions options(int index) const {
    const LayoutStep& step = program_.steps[index];
    return {.stream = call_stream_.stream,
            .check_first = part(index).check_first,
            .reproducible = !step.any_order,
            .dtype = step.cast};
  }

  template <class T>
  absl::Status finish(int index, Future<T> future) {
    const Waiting waiting = part(index).waiting;
    FUNCOL_ASSIGN_OR_RETURN(T value, wait_as(future, waiting, result_stream_.stream));
    absl::Status found;
    if constexpr (std::is_same_v<T, DTensor>) {
      found = check_layout(value, index);
      runs_[index].result = std::move(value).to_local();
    } else {
      runs_[index].result = std::move(value);
    }
    found.Update(check_result(index));
    // A stream may get the result of a call that then fails, which only a wait shows.
    if (waiting == Waiting::kWaitOn) FUNCOL_RETURN_IF_ERROR(future.wait().status());
    return found;
  }

  absl::Status check_layout(const DTensor& got, int index) const {
    const std::vector<Placement>& placements = stages_[index].placements;
    FUNCOL_RETURN_IF_ERROR(
        compare_layout(got.shape(), got.placements(), program_.shape, placements));
    const Box box = box_at(program_.shape, placements, program_.mesh, rank_);
    const ShardExtent shard = got.shard();
    // An empty shard is nowhere in particular.
    if (shard.shape == box.shape && (shard.offset == box.offset || product(box.shape) == 0)) {
      return absl::OkStatus();
    }
    return wrong_result("its shard is ", bracketed(shard.shape), " at ", bracketed(shard.offset),
                        ", expected ", bracketed(box.shape), " at ", bracketed(box.offset));
  }

  absl::Status check_result(int index) const {
    return compare(runs_[index].result, runs_[index].expected, call_stream_.device,
                   {.any_nan = stages_[index].computed});
  }

  std::string describe(int index) const {
    const LayoutStep& step = program_.steps[index];
    const std::string from =
        step.starts() ? "" : text(" from ", placements_text(stages_[step.input].placements));
    return text("step ", index, " (", step.name(), " of ", bracketed(program_.shape), from, " to ",
                placements_text(stages_[index].placements), ")");
  }

  const LayoutProgram& program_;
  std::vector<Stage> stages_;
  const DeviceMesh& mesh_;
  int rank_;
  DeviceStream call_stream_;
  DeviceStream result_stream_;
  Input input_;
  StagedInput staged_;
  // from_local's result, until its last use.
  absl::StatusOr<DTensor> wrapped_;
  std::vector<StepRun> runs_;
};

}  // namespace

absl::Status run_layout_program(const DeviceMesh& mesh, int rank, const LayoutProgram& program) {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<Stage> stages, stages_of(program));
  LayoutRunner runner(program, std::move(stages), mesh, rank);
  FUNCOL_RETURN_IF_ERROR(runner.prepare());
  return runner.run();
}

}  // namespace funcol::tools
