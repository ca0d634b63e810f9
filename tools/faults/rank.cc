#include "faults/rank.h"

#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "faults/injector.h"
#include "faults/watch.h"
#include "funcol/process_group/init.h"
#include "workload/program/action.h"

namespace funcol::tools::faults {
namespace {

constexpr absl::Duration kStragglerDelay = absl::Milliseconds(16);

class TrialRank {
 public:
  TrialRank(const Trial& trial, Reference& reference, int rank, SharedState& shared,
            const HostNetwork& network)
      : trial_(trial),
        reference_(reference),
        rank_(rank),
        shared_(shared),
        record_(shared.ranks[rank]),
        injector_(trial, rank, shared, network) {}

  // Returns false if the rank was on a GPU, or may have been when its init failed.
  bool play(InitOptions options) {
    options.rank = rank_;
    options.size = trial_.ranks();
    options.timeout = trial_.timeout;
    options.heartbeat_limit = trial_.heartbeat_limit;
    if (start(options)) {
      for (step_ = 0; step_ < trial_.plan.step_count() && run_round(); step_ += 1 + lag()) {
      }
    }
    if (!injector_.abandons()) {
      record_.runnable = longest_runnable_time();
      record_.reported = true;
      // A rank that a cut did not fail would abort the others' calls by shrinking.
      if (trial_.ranks_linger || (is_cut() && record_.error_count == 0)) {
        wait_for_survivors(&RankRecord::reported);
      }
      if (is_cut() && world_) record_.set_recovery(recover(*world_));
    }
    const bool on_host = world_ ? world_->device().is_cpu() : !trial_.on_gpus;
    mesh_.reset();
    world_.reset();
    return on_host;
  }

 private:
  bool is_cut() const { return trial_.fault.kind == FaultKind::kCut; }

  void wait_for_survivors(std::atomic<bool> RankRecord::* flag) const {
    while (!shared_.dismissed && !shared_.survivors_have(flag, trial_)) {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }

  void note_wrong_value(const std::string& description) {
    if (record_.wrong_value.view().empty()) record_.wrong_value.assign(description);
  }

  Recovery recover(const ProcessGroup& world) {
    const absl::StatusOr<ProcessGroup> group = world.shrink();
    if (!group.ok()) return {.shrink = group.status()};
    const auto members = group->world_ranks();
    return {.members = {members.begin(), members.end()}, .calls = try_out(*group)};
  }

  // An all-to-all uses the path between every two members, and a sum takes the routes by host.
  absl::Status try_out(const ProcessGroup& group) {
    const auto members = group.world_ranks();
    std::vector<int> sent(members.size(), rank_);
    std::vector<int> received(members.size(), -1);
    FUNCOL_RETURN_IF_ERROR(group.all_to_all(as_buffer(sent), as_buffer(received)).wait());
    if (!std::ranges::equal(received, members)) note_wrong_value("an all_to_all after shrink");
    FUNCOL_RETURN_IF_ERROR(
        group.all_reduce(as_buffer(sent), as_buffer(received), ReduceOp::kSum).wait());
    if (received != std::vector(members.size(), std::reduce(members.begin(), members.end()))) {
      note_wrong_value("an all_reduce after shrink");
    }
    return absl::OkStatus();
  }

  // Records an error, and returns whether `status` is OK.
  bool note(const absl::Status& status) {
    if (!status.ok()) record_.add_error({status, step_, detail::monotonic_now()});
    return status.ok();
  }

  // Returns false if the rank is to go no further.
  bool enter(Moment moment) {
    if (rank_ == trial_.straggler && moment == trial_.fault.moment) {
      absl::SleepFor(kStragglerDelay);
    }
    injector_.enter(moment, step_);
    return !injector_.abandons();
  }

  bool start(const InitOptions& options) {
    step_ = kInitStep;
    if (!enter(Moment::kInit)) return false;
    const absl::StatusOr<ProcessGroup> world = init(options);
    record_.joined = true;
    if (!note(world.status())) return false;
    world_ = *world;
    if (rank_ == 0) {
      const absl::StatusOr<Platform> platform = platform_of(*world);
      if (!note(platform.status())) return false;
      shared_.device.assign(platform->device);
      shared_.backend.assign(platform->backend);
    }

    // The cut must find every rank with a world to shrink.
    if (is_cut()) wait_for_survivors(&RankRecord::joined);
    step_ = kMeshStep;
    if (!enter(Moment::kMeshCreation)) return false;
    const absl::StatusOr<DeviceMesh> mesh = create_mesh(*world, trial_.plan.program().mesh);
    if (mesh.ok()) mesh_ = *mesh;
    return note(mesh.status());
  }

  int lag() const { return trial_.plan.program().steps[step_].parts[rank_].lag; }

  ProcessGroup group_of(const Step& step) const {
    return step.on_world ? *world_ : mesh_->group(step.mesh_dims[0]).value();
  }

  bool run_round() {
    const Fault& fault = trial_.fault;
    SourceLocation where = SourceLocation::current();
    if (fault.kind != FaultKind::kMismatch || rank_ != fault.victim || step_ != fault.step) {
      return run_steps(trial_.plan, reference_, step_, where);
    }
    if (fault.from_another_line) where = SourceLocation::current();
    const absl::StatusOr<Plan> odd = Plan::of({trial_.plan.program().mesh, {fault.odd_step}});
    if (!note(odd.status())) return false;
    Reference odd_reference(*odd);
    return run_steps(*odd, odd_reference, 0, where);
  }

  // Runs the round that begins at step `first` of `plan`.
  bool run_steps(const Plan& plan, Reference& reference, int first, SourceLocation where) {
    const auto steps = absl::MakeSpan(plan.program().steps).subspan(first, 1 + lag());
    injector_.leave_call();
    std::vector<std::unique_ptr<Action>> actions;
    for (int index = 0; index < std::ssize(steps); ++index) {
      auto action = make_action(plan, reference, first + index, rank_, world_->device());
      if (!note(action.status())) return false;
      actions.push_back(*std::move(action));
    }
    if (!enter(Moment::kBetweenCalls)) return false;
    injector_.set_tripwire(step_, actions[0]->input_memory(), group_of(steps[0]).size());
    if (&plan != &trial_.plan) injector_.note_mismatch(where);

    enter(Moment::kInCall);
    Futures futures;
    for (int index = 0; index < std::ssize(steps); ++index) {
      const auto pending = actions[index]->start(group_of(steps[index]), futures, where);
      if (pending) futures.emplace(first + index, *pending);
    }
    injector_.calls_made(step_);
    if (injector_.abandons()) return false;

    // All the waits come first, so that checking delays no error.
    std::vector<bool> failed(steps.size());
    for (size_t index = 0; index < steps.size(); ++index) {
      for (const absl::Status& status : actions[index]->wait()) {
        if (!note(status)) failed[index] = true;
      }
    }
    injector_.leave_call();
    for (int index = 0; index < std::ssize(steps); ++index) {
      Action& action = *actions[index];
      const absl::Status checked = failed[index] ? action.check_arrivals() : action.finish();
      if (checked.ok()) continue;
      note_wrong_value(
          detail::text(describe_step(steps[index], step_ + index), ": ", checked.message()));
    }
    return record_.error_count == 0;
  }

  const Trial& trial_;
  Reference& reference_;
  const int rank_;
  SharedState& shared_;
  RankRecord& record_;
  Injector injector_;
  // The first step of the current round.
  int step_ = kInitStep;
  std::optional<ProcessGroup> world_;
  std::optional<DeviceMesh> mesh_;
};

// The whole life of one rank's process, or of the one process whose threads are all the ranks.
void play_process(const Trial& trial, Reference& reference, int process, std::string_view backend,
                  SharedState& shared, const HostNetwork& network) {
  if (trial.threads) {
    const InitOptions options = {.store = make_memory_store(), .backend = backend};
    std::vector<std::jthread> threads;
    threads.reserve(trial.ranks());
    for (int rank = 0; rank < trial.ranks(); ++rank) {
      threads.emplace_back([&, rank] {
        TrialRank(trial, reference, rank, shared, network).play(options);
        shared.ranks[rank].ended = true;
      });
    }
    return;
  }
  // Ranks that share a GPU must each pose as a host, and no launcher is here to name them.
  if (const char* host = std::getenv("NCCL_HOSTID")) {
    setenv("NCCL_HOSTID", absl::StrReplaceAll(host, {{"%r", detail::text(process)}}).c_str(), 1);
  }
  RankRecord& record = shared.ranks[process];
  const int inherited = count_listening_sockets();
  // NCCL keeps a listener of its own until the process ends.
  const bool on_host =
      TrialRank(trial, reference, process, shared, network).play({.backend = backend});
  record.left_listener = on_host && count_listening_sockets() > inherited;
  record.ended = true;
}

}  // namespace

absl::StatusOr<RunningTrial> start_trial(const Trial& trial, std::string_view backend,
                                         Workspace& workspace, absl::Duration limit) {
  // Before the ranks start, so that the work makes no rank late and threads only read the results.
  Reference reference(trial.plan);
  reference.compute_all();
  return RunningTrial::start(trial, workspace, limit, [&](int process, SharedState& shared) {
    play_process(trial, reference, process, backend, shared, workspace.network());
  });
}

}  // namespace funcol::tools::faults
