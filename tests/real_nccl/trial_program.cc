#include "trial_program.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <optional>

#include "base/deadline.h"
#include "base/status.h"
#include "funcol/funcol.h"
#include "simulator/control.h"

namespace funcol::test {
namespace {

using namespace tools::faults;

// A global, since the simulator's hook takes no argument.
struct Strike {
  SharedState* shared = nullptr;
  Moment moment = Moment::kInit;
  int signal = 0;
  std::atomic<bool> done = false;
} pending_strike;

void strike() {
  if (pending_strike.done.exchange(true)) return;
  SharedState& shared = *pending_strike.shared;
  shared.moment = pending_strike.moment;
  shared.injected_at = detail::monotonic_now();
  shared.injected = true;
  // funcol's threads block signals, but SIGKILL and SIGSTOP cannot be blocked.
  raise(pending_strike.signal);
}

class TrialProgram {
 public:
  TrialProgram(const Trial& trial, Aim aim, int rank, SharedState& shared)
      : trial_(trial), aim_(aim), rank_(rank), shared_(shared), record_(shared.ranks[rank]) {}

  CallCounts play() {
    const absl::Status status = live();
    if (!status.ok()) {
      record_.add_error({status, world_ ? 0 : kInitStep, detail::monotonic_now()});
    }
    record_.reported = true;
    if (!status.ok() && world_ && rank_ != trial_.fault.victim) {
      if (const absl::Status recovered = recover(); !recovered.ok()) {
        record_.wrong_value.assign(detail::text("it did not recover: ", recovered));
      }
    }
    in_phase(Phase::kTeardown, [&] {
      groups_.clear();
      mesh_.reset();
      world_.reset();
      return absl::OkStatus();
    }).IgnoreError();
    return counts_;
  }

 private:
  absl::Status in_phase(Phase phase, absl::FunctionRef<absl::Status()> body) {
    Simulator& simulator = *Simulator::find();
    const bool struck = trial_.fault.kind != FaultKind::kNone && rank_ == trial_.fault.victim &&
                        phase == aim_.phase;
    if (struck) {
      pending_strike.shared = &shared_;
      pending_strike.moment = phase == Phase::kInit ? Moment::kInit : Moment::kInCall;
      pending_strike.signal = trial_.fault.kind == FaultKind::kKill ? SIGKILL : SIGSTOP;
      simulator.before_call(aim_.nth_call, strike);
    }
    const int64_t before = simulator.calls_made();
    const absl::Status status = body();
    counts_[static_cast<size_t>(phase)] = simulator.calls_made() - before;
    if (struck) strike();
    return status;
  }

  absl::Status live() {
    FUNCOL_RETURN_IF_ERROR(in_phase(Phase::kInit, [&]() -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(world_, init({.rank = rank_,
                                            .size = trial_.ranks(),
                                            .timeout = trial_.timeout,
                                            .backend = "nccl"}));
      return absl::OkStatus();
    }));
    FUNCOL_RETURN_IF_ERROR(in_phase(Phase::kSplit, [&] { return make_groups(); }));
    FUNCOL_RETURN_IF_ERROR(in_phase(Phase::kFirstConnection, [&] { return use_groups(); }));
    FUNCOL_RETURN_IF_ERROR(in_phase(Phase::kSteadyCalls, [&] {
      absl::Status status;
      for (int round = 0; round < 3 && status.ok(); ++round) status = use_groups();
      return status;
    }));
    // Every rank needs the victim here, and so notices any fault so far.
    FUNCOL_RETURN_IF_ERROR(sum(*world_, 8));
    // A shrink would abort the calls of ranks that are still finishing them.
    FUNCOL_RETURN_IF_ERROR(world_->barrier().wait());
    FUNCOL_RETURN_IF_ERROR(in_phase(Phase::kShrink, [&] { return shrink({}); }));
    return sum(*world_, 8);
  }

  absl::Status make_groups() {
    // The subgroup leaves out the first and the last rank, if there are more than two ranks.
    std::vector<int> inner(std::max(trial_.ranks() - 2, 1));
    std::iota(inner.begin(), inner.end(), 1);
    FUNCOL_ASSIGN_OR_RETURN(const std::optional<ProcessGroup> subgroup, world_->subgroup(inner));
    if (subgroup) groups_.push_back(*subgroup);
    const int rows = trial_.ranks() % 2 == 0 ? 2 : 1;
    FUNCOL_ASSIGN_OR_RETURN(mesh_, DeviceMesh::create(*world_, {{"dp", rows}, {"tp", kInferSize}}));
    for (const char* dim : {"dp", "tp"}) groups_.push_back(mesh_->group(dim).value());
    return absl::OkStatus();
  }

  absl::Status use_groups() {
    for (const ProcessGroup& group : groups_) FUNCOL_RETURN_IF_ERROR(sum(group, 8));
    FUNCOL_RETURN_IF_ERROR(pass_round(*world_));
    // NCCL uses a ring for this large sum, and a tree for the small sums.
    return sum(*world_, 1 << 14);
  }

  absl::StatusOr<Tensor> own_rank_plus_one(const ProcessGroup& group, int64_t count) const {
    const std::vector<int32_t> values(count, group.rank() + 1);
    FUNCOL_ASSIGN_OR_RETURN(const Tensor host, Tensor::from_values<int32_t>(values, {count}));
    return host.to(group.device());
  }

  absl::Status check(const Tensor& result, int32_t expected) {
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<int32_t> values, result.to_vector<int32_t>());
    if (std::ranges::count(values, expected) != std::ssize(values)) {
      record_.wrong_value.assign(detail::text("a result is not all ", expected));
    }
    return absl::OkStatus();
  }

  absl::Status sum(const ProcessGroup& group, int64_t count) {
    FUNCOL_ASSIGN_OR_RETURN(
        const Tensor total,
        all_reduce(own_rank_plus_one(group, count), ReduceOp::kSum, group).wait());
    return check(total, group.size() * (group.size() + 1) / 2);
  }

  absl::Status pass_round(const ProcessGroup& group) {
    const int previous = (group.rank() + group.size() - 1) % group.size();
    const Send send{own_rank_plus_one(group, 8), (group.rank() + 1) % group.size()};
    const Recv recv{{8}, DType::kInt32, previous, group.device()};
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<Tensor> got, exchange({send}, {recv}, group).wait());
    return check(got.front(), previous + 1);
  }

  absl::Status shrink(const ShrinkOptions& options) {
    FUNCOL_ASSIGN_OR_RETURN(world_, world_->shrink(options));
    return absl::OkStatus();
  }

  // A rank that shrank at once would abort the others' calls before they could name the victim.
  absl::Status recover() {
    while (!shared_.dismissed && !shared_.survivors_have(&RankRecord::reported, trial_)) {
      absl::SleepFor(absl::Milliseconds(1));
    }
    // Ranks whose init failed have no world to shrink, and after a late fault some are done.
    for (int rank = 0; rank < trial_.ranks(); ++rank) {
      const RankRecord& other = shared_.ranks[rank];
      if (rank == trial_.fault.victim) continue;
      if (other.error_count == 0 || other.errors[0].step == kInitStep) return absl::OkStatus();
    }
    const auto ranks = world_->world_ranks();
    const auto victim = std::ranges::find(ranks, trial_.fault.victim);
    ShrinkOptions options;
    const std::vector<int> excluded = {static_cast<int>(victim - ranks.begin())};
    if (victim != ranks.end()) options.exclude = excluded;
    FUNCOL_RETURN_IF_ERROR(shrink(options));
    if (world_->size() != trial_.ranks() - 1) return detail::invalid("a survivor was dropped");
    return sum(*world_, 8);
  }

  const Trial& trial_;
  const Aim aim_;
  const int rank_;
  SharedState& shared_;
  RankRecord& record_;
  CallCounts counts_ = {};
  std::optional<ProcessGroup> world_;
  std::optional<DeviceMesh> mesh_;
  std::vector<ProcessGroup> groups_;
};

}  // namespace

CallCounts play_rank(const Trial& trial, Aim aim, int rank, SharedState& shared) {
  const CallCounts counts = TrialProgram(trial, aim, rank, shared).play();
  shared.ranks[rank].ended = true;
  return counts;
}

}  // namespace funcol::test
