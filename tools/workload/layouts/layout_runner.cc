#include "workload/layouts/layout_runner.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/status.h"
#include "funcol/mesh/checkpoint.h"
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
  const MeshSpec& mesh = stage.mesh;
  const Holding& holding = program.holdings[rank];
  const LayoutStep& step = program.steps[0];
  Input input = {.dtype = program.dtype,
                 .shape = program.shape,
                 .seed = static_cast<uint32_t>(program.seed + rank + 1),
                 .layout = holding.layout,
                 .axis = holding.axis,
                 .storage = holding.storage};
  const bool given = step.call == LayoutCall::kFromLocal;
  // Such a rank gets values of its own, which no result may show.
  if (given ? !mesh.contains(rank) : mesh.ranks[step.source] != rank) return input;
  HeldPart piece = piece_at(program.shape, given ? stage.placements : Placements(), mesh, rank);
  input.shape = piece.shape();
  if (product(input.shape) == 0) return input;
  if (input.layout == Layout::kExpanded) piece.runs[input.axis] = {{0, 1}};
  const int term = given ? place_along(mesh, partial_dims(stage.placements), rank) : 0;
  input.data = cut(first_terms(program, Damage::kApplied)[term], piece);
  return input;
}

// Such as "[2, 4] at [0, 4]".
std::string extent_text(const ShardExtent& extent) {
  std::string words = text(bracketed(extent.shape), " at ", bracketed(extent.offset));
  for (const ShardExtent& part : extent.parts) {
    words += text(&part == extent.parts.data() ? " from " : " and ", extent_text(part));
  }
  return words;
}

// After a problem a rank still makes every call, so that no other rank is left waiting.
class LayoutRunner {
 public:
  LayoutRunner(const LayoutProgram& program, std::vector<Stage> stages, const DeviceMesh& mesh,
               int rank, const std::string& folder)
      : program_(program),
        stages_(std::move(stages)),
        meshes_({{program.mesh, mesh}}),
        rank_(rank),
        checkpoint_path_(folder + "/checkpoint"),
        input_(first_input(program, stages_[0], rank)),
        runs_(stages_.size()) {}

  // Makes the input and the expected results ahead, so that calls can follow each other closely.
  absl::Status prepare() {
    FUNCOL_RETURN_IF_ERROR(create_meshes());
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, meshes_.at(program_.mesh).group(0));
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

  const DeviceMesh& mesh(int index) const { return meshes_.at(stages_[index].mesh); }

  // Its ranks are the row-major places of the program's mesh.
  absl::StatusOr<ProcessGroup> all_ranks() const {
    const DeviceMesh& whole = meshes_.at(program_.mesh);
    return whole.group(whole.names());
  }

  absl::Status create_meshes() {
    for (const Stage& stage : stages_) {
      if (meshes_.contains(stage.mesh)) continue;
      FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup parent, all_ranks());
      MeshSpec spec = stage.mesh;
      for (int& rank : spec.ranks) rank = index_of(program_.mesh.ranks, rank);
      FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh made, create_mesh(parent, spec));
      meshes_.emplace(stage.mesh, made);
    }
    return absl::OkStatus();
  }

  // The step after the last one that is made in one call with step `first`.
  int end_of_list(int first) const {
    int end = first + 1;
    while (end < step_count() && program_.steps[end].in_list) ++end;
    return end;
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
    } else if (step.saves()) {
      keep(index, Future<DTensor>(save_and_load(index)));
    } else if (step.in_list) {
      // The list's first step has made the call.
    } else if (end_of_list(index) > index + 1) {
      start_list(index);
    } else {
      keep(index, start_dtensor_call(index));
    }
  }

  void keep(int index, const Future<DTensor>& future) {
    if (runs_[index].last_use >= 0) runs_[index].handed_on = future;
    if (waits(index)) runs_[index].pending = future;
  }

  absl::StatusOr<DTensor> wrap(const LayoutStep& step) {
    FUNCOL_ASSIGN_OR_RETURN(Tensor local, staged_.take());
    // from_local reads replicas on their current stream, and a borrowed tensor has none yet.
    local.use_on(call_stream_.stream);
    FromLocalOptions given = {.agree = step.agree};
    const bool inside = stages_[0].mesh.contains(rank_);
    if (step.shape_given || !inside) given.shape = program_.shape;
    std::vector<Placement> placements = step.placements;
    for (Placement& placement : placements) {
      if (step.sizes_given || !inside || placement.sizes().empty()) continue;
      placement = SizedShard(placement.dim());
    }
    return DTensor::from_local(std::move(local), mesh(0), placements, given);
  }

  Future<DTensor> start_dtensor_call(int index) {
    const LayoutStep& step = program_.steps[index];
    if (step.call == LayoutCall::kDistribute) {
      return distribute_tensor(staged_.take(), mesh(0), step.placements,
                               {.stream = call_stream_.stream,
                                .check_first = part(index).check_first,
                                .source = step.source});
    }
    if (step.call == LayoutCall::kUnshard)
      return unshard(operand(index), step.kept, options(index));
    return step.mesh ? redistribute(operand(index), mesh(index), step.placements, options(index))
                     : redistribute(operand(index), step.placements, options(index));
  }

  void start_list(int first) {
    const int end = end_of_list(first);
    std::vector<DTensorOperand> operands;
    std::vector<DTensorSpec> specs;
    RedistributeOptions shared = options(first);
    for (int index = first; index < end; ++index) {
      operands.push_back(operand(index));
      specs.push_back({mesh(index), program_.steps[index].placements});
      shared.reproducible |= options(index).reproducible;
    }
    const Future<std::vector<DTensor>> results = redistribute(std::move(operands), specs, shared);
    for (int index = first; index < end; ++index) {
      keep(index, results.then([place = index - first](const std::vector<DTensor>& list) {
        return list.at(place);
      }));
    }
  }

  // A program's saves go to one path, so a later one replaces what slower ranks are still loading.
  absl::StatusOr<DTensor> save_and_load(int index) {
    const LayoutStep& step = program_.steps[index];
    const Stream stream = call_stream_.stream;
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, all_ranks());
    absl::StatusOr<DTensor> input = operand(index).wait_on(stream);
    absl::Status status = input.status();
    const Future<void> saving =
        save_checkpoint(checkpoint_path_, input.ok() ? StateDict{{"x", *input}} : StateDict(),
                        group, {.stream = stream});
    // The save must not see what is written after its call. from_local's memory is checked later.
    if (input.ok() && program_.steps[step.input].call != LayoutCall::kFromLocal) {
      Tensor piece = std::move(*input).to_local();
      status.Update(scribble(piece, stream));
    }
    // `open` is to wait for the save by itself.
    const absl::StatusOr<Checkpoint> saved = Checkpoint::open(checkpoint_path_, group);
    status.Update(saving.wait());
    absl::StatusOr<DTensor> loaded =
        saved.ok()
            ? saved->load("x", mesh(index), step.placements,
                          {.device = call_stream_.device, .stream = stream, .dtype = step.cast})
            : saved.status();
    FUNCOL_RETURN_IF_ERROR(status);
    return loaded;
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
    const Stage& stage = stages_[index];
    if (got.mesh() != mesh(index)) {
      return wrong_result("the result is on ", got.mesh(), ", expected ", mesh(index));
    }
    FUNCOL_RETURN_IF_ERROR(
        compare_layout(got.shape(), got.placements(), program_.shape, stage.placements));
    const ShardExtent shard = got.shard();
    // An empty shard is nowhere in particular.
    ShardExtent expected = {shard.offset, shape_outside(program_.shape), shard.parts};
    if (stage.mesh.contains(rank_)) {
      const HeldPart piece = piece_at(program_.shape, stage.placements, stage.mesh, rank_);
      expected.shape = piece.shape();
      if (product(expected.shape) > 0) expected = piece.extent();
    }
    if (shard == expected) return absl::OkStatus();
    return wrong_result("its shard is ", extent_text(shard), ", expected ", extent_text(expected));
  }

  absl::Status check_result(int index) const {
    return compare(runs_[index].result, runs_[index].expected, call_stream_.device,
                   {.any_nan = stages_[index].computed});
  }

  std::string describe(int index) const {
    const LayoutStep& step = program_.steps[index];
    const auto layout_text = [&](const Stage& stage) {
      return placements_text(stage.placements) +
             (meshes_.size() == 1
                  ? ""
                  : text(" on ", mesh_text(stage.mesh), " of ranks ", bracketed(stage.mesh.ranks)));
    };
    const std::string from = step.starts() ? "" : text(" from ", layout_text(stages_[step.input]));
    return text("step ", index, " (", step.name(), " of ", bracketed(program_.shape), from, " to ",
                layout_text(stages_[index]), ")");
  }

  const LayoutProgram& program_;
  std::vector<Stage> stages_;
  std::map<MeshSpec, DeviceMesh> meshes_;
  int rank_;
  std::string checkpoint_path_;
  DeviceStream call_stream_;
  DeviceStream result_stream_;
  Input input_;
  StagedInput staged_;
  // from_local's result, until its last use.
  absl::StatusOr<DTensor> wrapped_;
  std::vector<StepRun> runs_;
};

}  // namespace

absl::Status run_layout_program(const DeviceMesh& mesh, int rank, const LayoutProgram& program,
                                const std::string& folder) {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<Stage> stages, stages_of(program));
  LayoutRunner runner(program, std::move(stages), mesh, rank, folder);
  FUNCOL_RETURN_IF_ERROR(runner.prepare());
  return runner.run();
}

}  // namespace funcol::tools
