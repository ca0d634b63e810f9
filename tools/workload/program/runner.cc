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

struct StepRun {
  const Step& step;
  const Part& part;
  // Until a step with a subgroup starts, the whole mesh's group.
  ProcessGroup group;
  std::unique_ptr<Action> action;
  // As ranks of the whole mesh's group.
  std::vector<int> members = {};
  // The last step that takes this step's future.
  int last_use = -1;
  absl::Status status = {};
};

void make_subgroup(StepRun& run) {
  const absl::StatusOr<ProcessGroup> made =
      run.group.named_subgroup(run.step.subgroup, run.members);
  run.status = made.status();
  if (made.ok()) run.group = *made;
}

// After a problem a rank still makes every call, so that no other rank is left waiting.
void make_calls(std::vector<StepRun>& runs) {
  Futures futures;
  for (int now = 0; now < std::ssize(runs); ++now) {
    absl::SleepFor(absl::Microseconds(runs[now].part.delay_us));
    if (!runs[now].step.subgroup.empty()) make_subgroup(runs[now]);
    if (auto pending =
            runs[now].action->start(runs[now].group, futures, SourceLocation::current())) {
      futures.emplace(now, *std::move(pending));
    }
    std::erase_if(futures, [&](const auto& entry) { return runs[entry.first].last_use <= now; });
    // Newest first, so that waits come out of order.
    for (int index = now; index >= 0; --index) {
      const auto due = std::min<int64_t>(index + runs[index].part.lag, std::ssize(runs) - 1);
      if (due == now) runs[index].status.Update(runs[index].action->finish());
    }
  }
}

}  // namespace

absl::Status run_program(const DeviceMesh& mesh, int rank, const Plan& plan) {
  const std::vector<Step>& steps = plan.program().steps;
  const MeshSpec& spec = plan.program().mesh;
  Reference reference(plan);
  std::vector<StepRun> runs;
  for (int index = 0; index < plan.step_count(); ++index) {
    const Step& step = steps[index];
    const std::vector<std::string>& names = step.subgroup.empty() ? step.mesh_dims : spec.names;
    const std::vector<std::string_view> dims(names.begin(), names.end());
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                            dims.size() == 1 ? mesh.group(dims[0]) : mesh.group(dims));
    FUNCOL_ASSIGN_OR_RETURN(auto action, make_action(plan, reference, index, rank, group.device()));
    runs.push_back({step, step.parts[rank], group, std::move(action)});
    for (const int member : plan.role(index, rank).members) {
      runs.back().members.push_back(index_of(spec.ranks, member));
    }
    for (const Input& input : step.parts[rank].inputs) {
      if (input.link) runs[input.link->step].last_use = index;
    }
  }

  make_calls(runs);
  absl::Status status;
  for (int index = 0; index < plan.step_count(); ++index) {
    // A barrier behind a dropped call shows its errors in this program and not in the next.
    if (!std::ranges::all_of(steps[index].parts, &Part::waits)) {
      runs[index].status.Update(runs[index].group.barrier().wait());
    }
    status.Update(detail::with_context(runs[index].status, describe_step(steps[index], index)));
  }
  for (int index = 0; status.ok() && index < plan.step_count(); ++index) {
    status = detail::with_context(runs[index].action->check_again(),
                                  describe_step(steps[index], index) + ", after its wait");
  }
  return status;
}

}  // namespace funcol::tools
