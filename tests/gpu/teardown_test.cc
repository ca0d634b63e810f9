// The end of a group's communicator, and of the process.
#include <absl/time/clock.h>

#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {

TEST_CASE("destroying a group finishes its work on the GPU first", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    std::optional<ProcessGroup> group = twin_of_world(me);
    const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], me.gpu.producer);
    Gate gate(me.gpu, me.gpu.producer);
    const Tensor total = ok(sum_of(x, *group, me.gpu.producer).wait_on(me.gpu.consumer));
    const bool waited = open_gate_during(gate, [&] { group.reset(); });
    EXPECT(waited);
    me.gpu.expect_values(total, sum(inputs_for(me.world, 1)), me.gpu.consumer);
  });
}

TEST_CASE("destroying a group waits for the GPU no longer than its timeout", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        std::optional<ProcessGroup> pair =
            ok(me.world.subgroup({0, 1}, {.timeout = absl::Seconds(1)}));
        if (pair) {
          const Tensor x = me.gpu.zeros({4}, stream);
          Gate gate(me.gpu, stream);
          const AllReduceOptions options{.timeout = absl::Hours(1), .stream = stream};
          ok(all_reduce(x, ReduceOp::kSum, *pair, options).wait_on(stream));
          pair.reset();
          gate.open();
          expect_error(sum_of(x, me.world, stream), absl::StatusCode::kAborted,
                       {"it was destroyed"});
        }
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a failed group frees its communicator without the other ranks", "[faults]") {
  on_gpu_ranks([](const GpuRank& me) {
    std::optional<ProcessGroup> group = twin_of_world(me);
    // The first call of a kind is compared before its launch, so this fails its group alone.
    const Tensor x = me.gpu.zeros({4}, me.gpu.producer);
    const ReduceOp op = me.rank == 0 ? ReduceOp::kMin : ReduceOp::kMax;
    expect_error(all_reduce(x, op, *group, {.stream = me.gpu.producer}), kDisagreed);
    me.meet();
    if (me.rank == 0) {
      group.reset();
      wait_until([&] { return simulator().counters(0).live_communicators == 1; });
    }
    me.meet();
    warm_up(me.world, me.gpu);
  });
}

TEST_CASE("a rank waits for its host's other ranks outside ncclCommDestroy", "[faults]") {
  on_gpu_ranks([](const GpuRank& me) {
    std::optional<ProcessGroup> group = twin_of_world(me);
    int64_t entered = 0;
    if (me.rank == 0) {
      simulator().hold_calls(0, "ncclCommDestroy");
      group.reset();
      give_background_threads_time();
      entered = simulator().counters(0).held_calls;
      simulator().release_calls(0);
    }
    me.meet();
    EXPECT(entered == 0);
    group.reset();
    wait_until([&] { return simulator().counters(me.rank).live_communicators == 1; });
    EXPECT(simulator().counters(me.rank).aborts == 0);
    me.meet();
  });
}

TEST_CASE("a world's teardown aborts in the end if another rank keeps its own", "[.lingering]") {
  on_gpu_ranks([](const GpuRank& me) {
    warm_up(me.world, me.gpu);
    if (me.rank == 0) return;
    wait_until([] { return simulator().counters(0).live_communicators == 0; });
    EXPECT(simulator().counters(0).aborts == 1);
  });
}

TEST_CASE("teardown stays out of NCCL while a graph lives, and the exit waits for it", "[.exit]") {
  std::vector<std::unique_ptr<Graph>> graphs(cuda().device_count);
  REQUIRE_OK(run_ranks_as_threads(cuda().device_count,
                                  [&](const ProcessGroup& world) {
                                    const Gpu& gpu = Gpu::of(world.device());
                                    const Tensor x = gpu.zeros({4}, gpu.producer);
                                    ok(sum_of(x, world, gpu.producer));
                                    ok(world.barrier());
                                    graphs[world.rank()] =
                                        std::make_unique<Graph>(gpu, gpu.producer, [&] {
                                          ok(sum_of(x, world, gpu.producer));
                                          ok(world.barrier());
                                        });
                                    ok(world.barrier());
                                    simulator().hold_calls(world.rank(), "ncclCommFinalize");
                                    return absl::OkStatus();
                                  },
                                  {.backend = "nccl"}));
  CHECK(simulator().counters(0).held_calls == 0);
  graphs.clear();
  for (int device = 0; device < cuda().device_count; ++device) {
    wait_until([&] { return simulator().counters(device).held_calls == 1; });
  }
  // The simulator aborts the process if it exits before these have gone on and finished.
  std::thread([devices = cuda().device_count] {
    absl::SleepFor(absl::Milliseconds(300));
    for (int device = 0; device < devices; ++device) simulator().release_calls(device);
  }).detach();
}

}  // namespace funcol::test
