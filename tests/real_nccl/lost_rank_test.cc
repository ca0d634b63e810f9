// A rank that dies or stops after it has made its call, which only the GPU's watchdog can notice.
#include <absl/time/clock.h>

#include <csignal>
#include <exception>

#include "base/deadline.h"
#include "faults/watch.h"
#include "gpu/calls.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using absl::StatusCode;
using namespace tools::faults;

constexpr int kLostRank = 1;
// Time for the other ranks to launch their call, and to hear that every rank has called.
constexpr absl::Duration kSettle = absl::Milliseconds(500);

struct Rank {
  // Called only by the lost rank.
  void be_lost(int signal) const {
    absl::SleepFor(kSettle);
    shared.injected_at = detail::monotonic_now();
    shared.injected = true;
    raise(signal);
  }

  const ProcessGroup& world;
  const Gpu& gpu;
  const Tensor& x;
  SharedState& shared;
};

// Runs `body` in a process for each rank of a warm world, whose timeout is never reached.
void on_processes(int size, FaultKind kind, absl::FunctionRef<void(const Rank&)> body) {
  const Trial trial = {.plan = tools::Plan(tools::MeshSpec::make({"all"}, {size}).value()),
                       .fault = {.kind = kind, .victim = kLostRank}};
  const auto play = [&](int rank, SharedState& shared) {
    try {
      const ProcessGroup world =
          ok(init({.rank = rank, .size = size, .timeout = absl::Hours(1), .backend = "nccl"}));
      const Gpu& gpu = Gpu::of(world.device());
      warm_up(world, gpu);
      body({world, gpu, gpu.upload(inputs_for(world, 1)[rank], gpu.producer), shared});
    } catch (const std::exception& failure) {
      shared.ranks[rank].wrong_value.assign(failure.what());
    }
    shared.ranks[rank].ended = true;
  };
  Workspace workspace = ok(Workspace::make());
  const Observation seen = ok(watch_trial(trial, workspace, absl::Seconds(60), play));
  workspace.remove();
  for (const RankOutcome& outcome : seen.ranks) {
    INFO(outcome.wrong_value);
    CHECK(outcome.wrong_value.empty());
  }
  CAPTURE(seen.crashes);
  CHECK(seen.crashes.empty());
  CHECK(seen.injection.has_value());
  CHECK_FALSE(seen.hung);
}

// The rank makes the call, but its GPU never starts the collective.
void call_and_be_lost(const Rank& me, const ProcessGroup& group, int signal) {
  const Gate gate(me.gpu, me.gpu.producer);
  const Future<Tensor> total = sum_of(me.x, group, me.gpu.producer);
  me.be_lost(signal);
}

}  // namespace

TEST_CASE("a death in a launched call is reported without waiting for the timeout") {
  on_processes(2, FaultKind::kKill, [](const Rank& me) {
    if (me.world.rank() == kLostRank) return call_and_be_lost(me, me.world, SIGKILL);
    expect_error(sum_of(me.x, me.world, me.gpu.producer), StatusCode::kUnavailable,
                 {"rank 1", "before finishing"});
  });
}

// On hardware, the dead rank may already have sent all that the survivor needs.
TEST_CASE("a death fails a call only once this rank's GPU has begun it") {
  on_processes(2, FaultKind::kKill, [](const Rank& me) {
    if (me.world.rank() == kLostRank) return call_and_be_lost(me, me.world, SIGKILL);
    Gate gate(me.gpu, me.gpu.producer);
    const Future<Tensor> total = sum_of(me.x, me.world, me.gpu.producer);
    wait_until([&] { return me.shared.injected.load(); });
    absl::SleepFor(kSettle);
    EXPECT(!total.ready());
    gate.open();
    expect_error(total, StatusCode::kUnavailable, {"rank 1"});
  });
}

TEST_CASE("a rank that stops in a launched call is named, also by those who wait for its peer") {
  on_processes(3, FaultKind::kStall, [](const Rank& me) {
    const std::optional<ProcessGroup> pair = ok(me.world.subgroup({0, 1}));
    Tensor x;
    if (pair) {
      warm_up(*pair, me.gpu);
      x = me.gpu.upload(inputs_for(*pair, 1)[pair->rank()], me.gpu.producer);
    }
    ok(me.world.barrier());
    if (me.world.rank() == kLostRank) {
      return call_and_be_lost({me.world, me.gpu, x, me.shared}, *pair, SIGSTOP);
    }
    if (pair) {
      const AllReduceOptions options{.timeout = absl::Seconds(4), .stream = me.gpu.producer};
      expect_error(all_reduce(x, ReduceOp::kSum, *pair, options), StatusCode::kDeadlineExceeded,
                   {"rank 1 stopped responding"});
    } else {
      expect_error(recv({1}, DType::kInt32, 0, me.world, {.timeout = absl::Milliseconds(3500)}),
                   StatusCode::kDeadlineExceeded, {"rank 1 did not arrive", "kept rank 0"});
    }
  });
}

}  // namespace funcol::test
