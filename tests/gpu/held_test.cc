// Failures while a thread is held inside CUDA or NCCL, on the simulator or on the real NCCL.
#include <absl/cleanup/cleanup.h>

#include <future>
#include <memory>
#include <optional>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using absl::StatusCode;

SimulatorCounters counters_of(const GpuRank& me) {
  return simulator().counters(me.gpu.device.index());
}

// This rank's calls whose names start with `prefix` block for as long as the result lives.
auto hold(const GpuRank& me, const std::string& prefix) {
  const int device = me.gpu.device.index();
  simulator().hold_calls(device, prefix);
  return absl::Cleanup([device] { simulator().release_calls(device); });
}

// Rank 1 is held on its way into `function`, which the others have entered, when it aborts the
// world. They must get the error, and free their communicators, with no help from it.
void expect_freed_without_rank_one(const GpuRank& me, const std::string& function,
                                   absl::FunctionRef<absl::Status()> call) {
  if (me.rank != 1) {
    expect_error(call(), StatusCode::kAborted, {"enough"});
    wait_until([&] { return counters_of(me).live_communicators == 0; });
    me.meet();
    return;
  }
  std::future<absl::Status> outcome;
  const auto held = hold(me, function);
  outcome = std::async(std::launch::async, call);
  wait_until([&] { return counters_of(me).held_calls > 0; });
  give_background_threads_time();
  me.world.abort("enough");
  expect_error(outcome.get(), StatusCode::kAborted, {"enough"});
  me.meet();
}

}  // namespace

TEST_CASE("a split that fails is an error on the ranks that it leaves out too", "[held]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        // A later split is as free to fail as the first.
        ok(me.world.subgroup({1}));
        expect_freed_without_rank_one(me, "ncclCommSplit",
                                      [&] { return me.world.subgroup({1}).status(); });
      },
      {.strands_calls = true});
}

TEST_CASE("an abort frees a thread that is making a communicator or connecting", "[held]") {
  const std::string function = GENERATE("ncclCommInitRankConfig", "ncclAllReduce");
  CAPTURE(function);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Tensor x = me.gpu.zeros({4}, me.gpu.producer);
        expect_freed_without_rank_one(
            me, function, [&] { return status_of(sum_of(x, me.world, me.gpu.producer)); });
      },
      {.backend = "auto", .strands_calls = true});
}

TEST_CASE("futures fail however long NCCL takes to stop", "[held]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const std::optional<ProcessGroup> other = ok(me.world.subgroup({0, 1}));
        const Tensor x = me.gpu.zeros({4}, stream);
        const auto slow_abort = hold(me, "ncclCommAbort");
        // That leaves the other ranks blocked inside NCCL.
        if (me.rank == 1) simulator().hold_calls(me.gpu.device.index(), "ncclAllReduce");
        me.meet();
        const AllReduceOptions options{.timeout = absl::Milliseconds(300), .stream = stream};
        expect_error(all_reduce(x, ReduceOp::kSum, me.world, options),
                     StatusCode::kDeadlineExceeded);
        if (me.rank == 0) {
          wait_until([&] { return counters_of(me).held_calls > 0; });
          expect_error(sum_of(x, *other, stream), StatusCode::kDeadlineExceeded, {"all_reduce"});
        }
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("the deadline and the abort wait for no CUDA call", "[held]") {
  // If not, the deadline is kept on the host, for a rank that has not called.
  const bool all_call = GENERATE(true, false);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        warm_up(me.world, me.gpu);
        const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], stream);
        const AllReduceOptions options{.timeout = absl::Seconds(1), .stream = stream};
        me.meet();
        if (me.rank == 1) {
          Gate gate(me.gpu, stream);
          Future<Tensor> total;
          if (all_call) total = all_reduce(x, ReduceOp::kSum, me.world, {.stream = stream});
          me.meet();
          return;
        }
        const Future<Tensor> total = all_reduce(x, ReduceOp::kSum, me.world, options);
        ok(total.wait_on(me.gpu.consumer));
        auto failure = std::make_shared<std::promise<void>>();
        std::future<void> published = failure->get_future();
        // A continuation is dropped unrun when its call fails.
        const Future<void> watcher = total.then([failure = std::move(failure)](const Tensor&) {});
        {
          // As when another thread loads a kernel, which waits for the stuck collective.
          const auto context_lock = hold(me, "cu");
          wait_until([&] { return counters_of(me).aborts > 0; });
          EXPECT(published.wait_for(std::chrono::seconds(20)) == std::future_status::ready);
        }
        expect_error(total, StatusCode::kDeadlineExceeded);
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a launch that an abort overtakes stays out of NCCL", "[held]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        // A kernel packs this input before NCCL is called.
        const Tensor x = ok(me.gpu.zeros({4, 6}, me.gpu.producer).transpose(0, 1));
        for (int round = 0; round < 2; ++round) ok(sum_of(x, me.world, me.gpu.producer));
        std::future<absl::Status> outcome;
        {
          const auto held = hold(me, "cuLaunchKernel");
          outcome = std::async(std::launch::async,
                               [&] { return status_of(sum_of(x, me.world, me.gpu.producer)); });
          wait_until([&] { return counters_of(me).held_calls > 0; });
          me.meet();
          me.world.abort("enough");
          wait_until([&] { return counters_of(me).live_communicators == 0; });
        }
        expect_error(outcome.get(), StatusCode::kAborted, {"enough"});
      },
      {.strands_calls = true});
}

TEST_CASE("a call that fails while the cache is trimmed for it is not launched", "[held]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        const Tensor x = warm_input(me);
        const int64_t usual = ok(device_memory_stats(gpu.device)).cache_limit;
        const absl::Cleanup restore = [&] {
          set_device_cache_limit(gpu.device, usual).IgnoreError();
        };
        ok(set_device_cache_limit(gpu.device, 1 << 20));
        const auto overfill_cache = [&] {
          for (const int64_t length : {1 << 19, 1 << 20}) gpu.zeros({length}, gpu.bystander);
        };
        {
          Gate gate(gpu, gpu.producer);
          ok(sum_of(x, me.world, gpu.producer).wait_on(gpu.consumer));
          overfill_cache();
          const auto held = hold(me, "cuMemFree");
          me.meet();
          const Future<Tensor> second = sum_of(x, me.world, gpu.producer);
          gate.open();
          wait_until([&] { return counters_of(me).held_calls > 0; });
          me.meet();
          me.world.abort("enough");
          expect_error(second, StatusCode::kAborted, {"enough"});
          give_background_threads_time();
        }
        // A launch after the call's end would count as in flight for ever, and bar every trim.
        give_background_threads_time();
        overfill_cache();
        wait_until([&] { return ok(device_memory_stats(gpu.device)).bytes_cached <= 1 << 20; });
      },
      {.strands_calls = true});
}

}  // namespace funcol::test
