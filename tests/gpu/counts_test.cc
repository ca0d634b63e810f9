// The calls of CUDA and NCCL that the backend makes, as the simulator counts them.
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "calls.h"
#include "gpu_ranks.h"
#include "nccl/gpu.h"
#include "nccl/nccl_api.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using detail::text;

// What `step` adds to this rank's counters.
SimulatorCounters cost_of(const GpuRank& me, absl::FunctionRef<void()> step) {
  using C = SimulatorCounters;
  const C before = simulator().counters(me.rank);
  step();
  C cost = simulator().counters(me.rank);
  for (int64_t C::* field :
       {&C::nccl_calls, &C::nccl_groups, &C::kernels, &C::copies, &C::allocations,
        &C::events_created, &C::host_synchronizations, &C::splits, &C::live_communicators}) {
    cost.*field -= before.*field;
  }
  return cost;
}

// The thread that ends a call may still hold its two events when the next call begins. That is too
// rare for a warm-up to meet, so this leaves two spare ones in the pool.
void add_spare_events(const Gpu& gpu) {
  detail::nccl::Gpu& device = *ok(detail::nccl::Gpu::get(gpu.device));
  const detail::nccl::Gpu::Scope scope(device);
  std::vector<detail::nccl::EventRef> taken;
  const auto created = [&] { return simulator().counters(gpu.device.index()).events_created; };
  for (const int64_t before = created(); created() < before + 2;) {
    taken.push_back(ok(device.record(detail::nccl::native(gpu.bystander))));
  }
}

// Once `step` has been made a few times, it costs `nccl_calls` and nothing else.
void expect_steady_state(const GpuRank& me, const std::string& name, int64_t nccl_calls,
                         absl::FunctionRef<void()> step) {
  constexpr int kWarmUps = 8;
  for (int round = 0; round < 2 * kWarmUps; ++round) {
    if (round == kWarmUps) add_spare_events(me.gpu);
    const SimulatorCounters cost = cost_of(me, step);
    me.gpu.synchronize(me.gpu.producer);
    me.gpu.synchronize(me.gpu.consumer);
    if (round < kWarmUps) continue;
    const auto expect_count = [&](const char* what, int64_t got, int64_t least, int64_t most) {
      expect(least <= got && got <= most, text(most, " ", what, " for ", name, ", but got ", got));
    };
    expect_count("NCCL calls", cost.nccl_calls, nccl_calls, nccl_calls);
    expect_count("NCCL groups", cost.nccl_groups, nccl_calls > 1 ? 1 : 0, 1);
    expect_count("kernels", cost.kernels, 0, 0);
    expect_count("copies", cost.copies, 0, 0);
    expect_count("allocations", cost.allocations, 0, 0);
    expect_count("new events", cost.events_created, 0, 0);
    expect_count("host synchronisations", cost.host_synchronizations, 0, 0);
  }
}

// The calls that `step` makes on this thread, but for those that touch only the thread's own state,
// or that poll a non-blocking communicator.
std::vector<std::string> calls_of(absl::FunctionRef<void()> step) {
  std::vector<std::string> names;
  simulator().log_calls(&names);
  const absl::Cleanup stop = [] { simulator().log_calls(nullptr); };
  step();
  for (const char* free : {"cuCtxGetCurrent", "cuCtxSetCurrent",
                           "cuThreadExchangeStreamCaptureMode", "ncclCommGetAsyncError"}) {
    std::erase(names, free);
  }
  return names;
}

template <class T>
void consume(const Future<T>& future, const Gpu& gpu) {
  ok(future.wait_on(gpu.consumer));
  ok(future);
}

}  // namespace

TEST_CASE("a contiguous dim-0 call settles to one NCCL call and nothing else", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const int version = ok(detail::nccl::NcclApi::load())->version;
    const Tensor x = gpu.upload(inputs_for(me.world, 1)[me.rank], gpu.producer);
    for (const Call& call : every_call()) {
      if (call.native_since == 0 || call.native_since > version) continue;
      expect_steady_state(me, call.name, 1,
                          [&] { consume(call.start(x, me.world, gpu.producer), gpu); });
    }
  });
}

TEST_CASE(
    "a warm call, its wait_on and its release take 8 driver calls, or 5 on the caller's stream",
    "[counts]") {
  const bool same_stream = GENERATE(false, true);
  on_gpu_ranks([&](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const std::vector<ProcessGroup> groups = {me.world, twin_of_world(me)};
    Tensor x = warm_input(me);
    const auto call = [&](int round) {
      const AllReduceOptions options{.stream = stream, .same_stream = same_stream};
      Future<Tensor> total = all_reduce(x, ReduceOp::kSum, groups[round % 2], options);
      x = ok(total.wait_on(stream));
      return total;
    };
    for (int round = 0; round < 8; ++round) ok(call(round));
    for (int round = 0; round < 8; ++round) {
      // Lets the thread that ended the last call return its memory and events.
      if (round == 0) give_background_threads_time();
      add_spare_events(me.gpu);
      Future<Tensor> total;
      const std::vector<std::string> names = calls_of([&] { total = call(round); });
      expect(names.size() == (same_stream ? 5 : 8),
             "fewer calls than " + absl::StrJoin(names, " "));
      ok(total);
    }
  });
}

TEST_CASE("calls in flight whose results are dropped share one block", "[counts]") {
  const ReduceOp op = GENERATE(ReduceOp::kSum, ReduceOp::kMax);
  on_gpu_ranks([&](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    ok(release_device_cache(me.gpu.device));
    const auto call = [&] { return all_reduce(x, op, me.world, {.stream = stream}); };
    ok(call());
    give_background_threads_time();
    Gate gate(me.gpu, stream);
    const SimulatorCounters cost = cost_of(me, [&] {
      for (int round = 0; round < 20; ++round) ok(call().wait_on(stream));
    });
    EXPECT(cost.allocations == 0);
    // They are still the calls', so the driver does not get them.
    ok(release_device_cache(me.gpu.device));
    gate.open();
    ok(call());
  });
}

TEST_CASE("one query finds that many calls have finished", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    std::vector<Future<Tensor>> totals(40);
    Gate gate(me.gpu, stream);
    for (Future<Tensor>& total : totals) total = sum_of(x, me.world, stream);
    ok(totals.back().wait_on(stream));
    simulator().hold_calls(me.rank, "cuEventQuery");
    wait_until([&] { return simulator().counters(me.rank).held_calls > 0; });
    gate.open();
    me.gpu.synchronize(stream);
    const int64_t before = simulator().counters(me.rank).event_queries;
    simulator().release_calls(me.rank);
    give_background_threads_time();
    ok(when_all(totals));
    // The poll that was held may have begun with an older call, or be searching by halves.
    EXPECT(simulator().counters(me.rank).event_queries - before <= 10);
  });
}

TEST_CASE("a coalesced call or an exchange is one NCCL group", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const std::vector<Tensor> list = {
        gpu.zeros({4 * me.size}, stream), gpu.zeros({8 * me.size, 3}, stream),
        ok(Tensor::zeros({4 * me.size}, DType::kInt64, {.device = gpu.device, .stream = stream}))};
    expect_steady_state(me, "all_reduce_coalesced", 3, [&] {
      consume(all_reduce_coalesced(list, ReduceOp::kSum, me.world, {.stream = stream}), gpu);
    });
    expect_steady_state(me, "all_gather_tensor_coalesced", 3, [&] {
      consume(all_gather_tensor_coalesced(list, 0, me.world, {.stream = stream}), gpu);
    });
    expect_steady_state(me, "reduce_scatter_tensor_coalesced", 3, [&] {
      consume(
          reduce_scatter_tensor_coalesced(list, ReduceOp::kSum, 0, me.world, {.stream = stream}),
          gpu);
    });
    const Send to_next{list[0], (me.rank + 1) % me.size};
    const Recv from_previous{
        {4 * me.size}, DType::kFloat32, (me.rank + me.size - 1) % me.size, gpu.device};
    expect_steady_state(me, "exchange", 2, [&] {
      consume(exchange({to_next}, {from_previous}, me.world, {.stream = stream}), gpu);
    });
  });
}

TEST_CASE("a native reduction is one NCCL call where the default takes a kernel", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    using Pair = std::pair<DType, ReduceOp>;
    for (const Pair& pair :
         {Pair(DType::kFloat16, ReduceOp::kAvg), Pair(DType::kInt32, ReduceOp::kAvg),
          Pair(DType::kFloat32, ReduceOp::kMax)}) {
      const Tensor x =
          ok(Tensor::zeros({64}, pair.first, {.device = me.gpu.device, .stream = stream}));
      expect_steady_state(me, text(pair.first, " ", pair.second), 1, [&] {
        consume(all_reduce(x, pair.second, me.world, {.stream = stream, .native = true}), me.gpu);
      });
    }
  });
}

TEST_CASE("a root that folds does not hold the tensor once for each rank", "[counts]") {
  const bool uneven = GENERATE(false, true);
  on_gpu_ranks([&](const GpuRank& me) {
    constexpr int64_t kLength = 1 << 19;
    const Stream stream = me.gpu.producer;
    const Tensor x = me.gpu.zeros({kLength}, stream);
    std::vector<int64_t> sizes(me.size);
    sizes[0] = kLength;
    ok(release_device_cache(me.gpu.device));
    const int64_t before = simulator().counters(me.rank).bytes_in_use;
    ok(uneven ? reduce_scatter_tensor(x, ReduceOp::kMax, 0, me.world,
                                      {.stream = stream, .sizes = sizes})
              : reduce(x, ReduceOp::kMax, 0, me.world, {.stream = stream}));
    // The result, and one share of each rank's term. The cache still holds the latter.
    EXPECT(simulator().counters(me.rank).bytes_in_use - before < 3 * x.nbytes());
  });
}

TEST_CASE("every rank splits for a subgroup and its members free it with the group", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    std::optional<ProcessGroup> pair;
    const SimulatorCounters cost = cost_of(me, [&] {
      pair = ok(me.world.subgroup({1, 0}));
      if (pair) warm_up(*pair, me.gpu);
    });
    EXPECT(cost.splits == 1);
    // A rank that is left out gets a communicator of its own, which it drops.
    const int held = me.rank < 2 ? 2 : 1;
    wait_until([&] { return simulator().counters(me.rank).live_communicators == held; });
    pair.reset();
    wait_until([&] { return simulator().counters(me.rank).live_communicators == 1; });
    warm_up(me.world, me.gpu);
    EXPECT(simulator().counters(me.rank).aborts == 0);
    me.meet();
  });
}

TEST_CASE("calls that nobody waits for do not pile up on the GPU without end", "[counts]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = warm_input(me);
    const auto drop_calls = [&] {
      for (int call = 0; call < 70; ++call) static_cast<void>(sum_of(x, me.world, stream));
      me.meet();
      give_background_threads_time();
    };
    Gate gate(me.gpu, stream);
    drop_calls();
    wait_until([&] {
      const SimulatorCounters cost = cost_of(me, give_background_threads_time);
      return cost.nccl_calls == 0;
    });
    EXPECT(cost_of(me, drop_calls).nccl_calls == 0);
    gate.open();
    me.gpu.expect_values(ok(sum_of(x, me.world, stream)), sum(inputs), me.gpu.consumer);
  });
}

}  // namespace funcol::test
