#include "workload/program/runner.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "workload/program/action.h"

namespace funcol::tools {
namespace {

using detail::with_context;

// After a problem a rank still makes every call, so that no other rank is left waiting.
class Runner {
 public:
  Runner(const Plan& plan, int rank)
      : plan_(plan), steps_(plan.program().steps), rank_(rank), reference_(plan) {}

  absl::Status prepare(const DeviceMesh& mesh) {
    for (int index = 0; index < plan_.step_count(); ++index) {
      const Step& step = steps_[index];
      const std::vector<std::string_view> dims(step.mesh_dims.begin(), step.mesh_dims.end());
      FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                              dims.size() == 1 ? mesh.group(dims[0]) : mesh.group(dims));
      FUNCOL_ASSIGN_OR_RETURN(auto action,
                              make_action(plan_, reference_, index, rank_, group.device()));
      runs_.push_back({group, std::move(action), index, absl::OkStatus()});
      for (const Input& input : step.parts[rank_].inputs) {
        if (input.link) runs_[input.link->step].last_use = index;
      }
    }
    return absl::OkStatus();
  }

  absl::Status run() {
    for (int index = 0; index < plan_.step_count(); ++index) {
      start(index);
      finish_those_due(index);
    }
    for (int index = 0; index < plan_.step_count(); ++index) settle_if_dropped(index);
    for (int index = 0; index < plan_.step_count(); ++index) {
      FUNCOL_RETURN_IF_ERROR(in_step(runs_[index].status, index, ""));
    }
    for (int index = 0; index < plan_.step_count(); ++index) {
      FUNCOL_RETURN_IF_ERROR(
          in_step(runs_[index].action->check_again(), index, ", after its wait"));
    }
    return absl::OkStatus();
  }

 private:
  struct StepRun {
    ProcessGroup group;
    std::unique_ptr<Action> action;
    // The last step that takes this step's future.
    int last_use;
    absl::Status status;
  };

  void start(int index) {
    const int delay_us = steps_[index].parts[rank_].delay_us;
    if (delay_us > 0) absl::SleepFor(absl::Microseconds(delay_us));
    if (std::optional<Pending> pending =
            runs_[index].action->start(runs_[index].group, futures_, SourceLocation::current())) {
      futures_.emplace(index, *std::move(pending));
    }
    std::erase_if(futures_,
                  [&](const auto& entry) { return runs_[entry.first].last_use <= index; });
  }

  // Newest first, so that waits come out of order.
  void finish_those_due(int now) {
    for (int index = now; index >= 0; --index) {
      const int due = std::min(index + steps_[index].parts[rank_].lag, plan_.step_count() - 1);
      if (due == now) runs_[index].status = runs_[index].action->finish();
    }
  }

  // A barrier behind a dropped call shows its errors in this program and not in the next.
  void settle_if_dropped(int index) {
    const auto drops = [](const Part& part) { return part.waiting == Waiting::kNever; };
    if (std::ranges::any_of(steps_[index].parts, drops)) {
      runs_[index].status.Update(runs_[index].group.barrier().wait());
    }
  }

  absl::Status in_step(const absl::Status& status, int index, const char* when) const {
    if (status.ok()) return status;
    return with_context(status, describe_step(steps_[index], index) + when);
  }

  const Plan& plan_;
  const std::vector<Step>& steps_;
  int rank_;
  Reference reference_;
  std::vector<StepRun> runs_;
  Futures futures_;
};

}  // namespace

absl::Status run_program(const ProcessGroup& world, const Plan& plan) {
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, create_mesh(world, plan.program().mesh));
  return run_program(mesh, world.rank(), plan);
}

absl::Status run_program(const DeviceMesh& mesh, int rank, const Plan& plan) {
  Runner runner(plan, rank);
  FUNCOL_RETURN_IF_ERROR(runner.prepare(mesh));
  return runner.run();
}

}  // namespace funcol::tools
