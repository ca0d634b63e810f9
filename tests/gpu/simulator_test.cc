// What only the simulator can show: the calls that the backend makes, and what it does when they
// fail.
#include <nccl.h>

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "calls.h"
#include "gpu_ranks.h"
#include "nccl/nccl_api.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using absl::StatusCode;
using detail::text;

constexpr int kVictim = 1;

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

// Once `step` has been made a few times, it costs `nccl_calls` and nothing else.
void expect_steady_state(const GpuRank& me, const std::string& name, int64_t nccl_calls,
                         absl::FunctionRef<void()> step) {
  constexpr int kWarmUps = 8;
  for (int round = 0; round < 2 * kWarmUps; ++round) {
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

template <class T>
void consume(const Future<T>& future, const Gpu& gpu) {
  ok(future.wait_on(gpu.consumer));
  ok(future);
}

// A call that is made while a failure is armed. It is checked once the failure has been cleared.
struct Attempt {
  absl::StatusOr<Tensor> result;
  std::optional<Array> expected;
};

std::vector<Attempt> attempt_every_call(const GpuRank& me, const Tensor& x) {
  std::vector<Future<Tensor>> futures;
  for (const Call& call : every_call()) {
    futures.push_back(call.start(x, me.world, me.gpu.producer));
    EXPECT(simulator().group_depth() == 0);
    futures.back().wait_on(me.gpu.consumer).IgnoreError();
  }
  std::vector<Attempt> attempts;
  for (const Call& call : every_call()) {
    attempts.push_back(
        {futures[attempts.size()].wait(), call.expected(inputs_for(me.world, 1), me.rank)});
  }
  return attempts;
}

// Fails the nth call of `function` on one rank. Returns how many calls, on all ranks, then failed;
// the rest must be right, and none may have had to wait for its timeout.
int count_failures(const std::string& function, int nth, bool warm,
                   std::string_view backend = "nccl") {
  std::vector<std::vector<Attempt>> attempts(cuda().device_count);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], me.gpu.producer);
        if (warm) attempt_every_call(me, x);
        me.meet();
        if (me.rank == kVictim) {
          const bool of_nccl = function.starts_with("nccl");
          simulator().fail_call(function == "ncclGetUniqueId" ? -1 : kVictim, function, nth,
                                of_nccl ? int{ncclInternalError} : int{CUDA_ERROR_UNKNOWN});
        }
        me.meet();
        attempts[me.rank] = attempt_every_call(me, x);
        me.meet();
      },
      {.backend = backend, .strands_calls = true});
  int failures = 0;
  for (const std::vector<Attempt>& of_rank : attempts) {
    for (const auto& [result, expected] : of_rank) {
      INFO(result.status());
      REQUIRE(result.status().code() != StatusCode::kDeadlineExceeded);
      failures += result.ok() ? 0 : 1;
      if (!result.ok() || !expected) continue;
      const Gpu& gpu = Gpu::of(result->device());
      gpu.expect_values(*result, *expected, gpu.bystander);
    }
  }
  return failures;
}

// Every rank has launched a call that cannot finish, since the victim's part never arrives.
Future<Tensor> stuck_call(const GpuRank& me, std::optional<absl::Duration> timeout = {}) {
  warm_up(me.world, me.gpu);
  const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], me.gpu.producer);
  me.meet();
  if (me.rank == kVictim) simulator().silence(kVictim);
  Future<Tensor> total =
      all_reduce(x, ReduceOp::kSum, me.world, {.timeout = timeout, .stream = me.gpu.producer});
  total.wait_on(me.gpu.consumer).IgnoreError();
  me.meet();
  return total;
}

// The watchdog aborts while the group is still held, which lets the waiting stream go.
void expect_aborted(const GpuRank& me) {
  wait_until([&] { return simulator().counters(me.rank).live_communicators == 0; });
  EXPECT(simulator().counters(me.rank).aborts == 1);
  EXPECT(!me.world.status().ok());
  give_background_threads_time();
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

TEST_CASE("a failure of a launch's NCCL or CUDA call is reported", "[injected]") {
  // With how often every_call() is sure to make each.
  const auto [function, times] = GENERATE(table<std::string, int>({{"ncclGroupStart", 1},
                                                                   {"ncclGroupEnd", 1},
                                                                   {"ncclAllReduce", 1},
                                                                   {"ncclAllGather", 2},
                                                                   {"ncclReduceScatter", 2},
                                                                   {"ncclBroadcast", 1},
                                                                   {"ncclReduce", 1},
                                                                   {"ncclSend", 1},
                                                                   {"ncclRecv", 1},
                                                                   {"ncclAlltoAll", 1},
                                                                   {"ncclGather", 1},
                                                                   {"ncclScatter", 1},
                                                                   {"cuEventRecord", 4},
                                                                   {"cuStreamWaitEvent", 1},
                                                                   {"cuLaunchKernel", 3}}));
  const bool warm = GENERATE(false, true);
  for (int nth = 1; nth <= times; ++nth) {
    CAPTURE(function, nth, warm);
    CHECK(count_failures(function, nth, warm) > 0);
  }
}

TEST_CASE("a failure that funcol may survive gives no wrong result and no hang", "[injected]") {
  const std::string function =
      GENERATE("cuMemAlloc", "cuEventCreate", "cuCtxGetCurrent", "cuEventQuery",
               "cuStreamIsCapturing", "cuStreamWaitEvent", "cuEventRecord", "cuMemcpyDtoDAsync",
               "ncclGroupEnd", "ncclSend", "ncclRecv", "ncclCommGetAsyncError", "ncclCommFinalize");
  for (const int nth : {1, 2, 5}) {
    CAPTURE(function, nth);
    count_failures(function, nth, /*warm=*/nth != 1);
  }
}

TEST_CASE("a failure to connect is reported", "[injected]") {
  const std::string function = GENERATE("ncclGetUniqueId", "ncclCommInitRankConfig");
  CAPTURE(function);
  // Nothing can free a thread from a blocking set-up that a peer never joins.
  SimulatorModes modes = simulator().modes();
  modes.non_blocking = function == "ncclCommInitRankConfig";
  simulator().set_modes(modes);
  CHECK(count_failures(function, 1, /*warm=*/false, "auto") > 0);
}

TEST_CASE("a failure to split is reported on every rank", "[injected]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        if (me.rank == kVictim) {
          simulator().fail_call(kVictim, "ncclCommSplit", 1, ncclInternalError);
        }
        const absl::Status status = me.world.subgroup({1, 0}).status();
        expect(!status.ok() && !absl::IsDeadlineExceeded(status), text("a failure: ", status));
        EXPECT(simulator().group_depth() == 0);
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("nothing is launched or set up after a launch has failed", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const std::optional<ProcessGroup> other = ok(me.world.subgroup({kVictim, 0}));
        const std::optional<ProcessGroup> unconnected = ok(me.world.subgroup({kVictim, 0}));
        if (other) warm_up(*other, me.gpu);
        warm_up(me.world, me.gpu);
        me.meet();
        if (me.rank == kVictim) {
          const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[0], stream);
          const Tensor y = me.gpu.upload(inputs_for(*other, 1)[0], stream);
          simulator().fail_call(kVictim, "ncclAllReduce", 1, ncclInternalError);
          simulator().fail_call(-1, "ncclGetUniqueId", 1, ncclSystemError);
          std::vector<Future<Tensor>> calls;
          const SimulatorCounters cost = cost_of(me, [&] {
            calls = {sum_of(x, me.world, stream), sum_of(y, *other, stream),
                     sum_of(y, *unconnected, stream)};
          });
          EXPECT(cost.nccl_calls == 0);
          for (const Future<Tensor>& call : calls)
            expect_error(call, StatusCode::kInternal, {"NCCL"});
        }
        me.meet();
      },
      {.backend = "auto", .strands_calls = true});
}

TEST_CASE("an error that NCCL meets as its kernel ends fails the call", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        warm_up(me.world, me.gpu);
        const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], me.gpu.producer);
        Gate gate(me.gpu, me.gpu.producer);
        const Future<Tensor> total = sum_of(x, me.world, me.gpu.producer);
        ok(total.wait_on(me.gpu.consumer));
        // funcol learns that the kernel has ended only after the error.
        if (me.rank == kVictim) simulator().hold_calls(kVictim, "cuEventQuery");
        gate.open();
        me.gpu.synchronize(me.gpu.consumer);
        me.meet();
        if (me.rank != kVictim) return;
        simulator().raise_async_error(kVictim, ncclRemoteError);
        simulator().release_calls(kVictim);
        expect_error(total, StatusCode::kUnavailable, {"NCCL"});
      },
      {.strands_calls = true});
}

TEST_CASE("an error in a graph's replay aborts, and the graph may go later", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        warm_up(me.world, me.gpu);
        const Tensor x = me.gpu.upload(inputs_for(me.world, 1)[me.rank], stream);
        me.meet();
        {
          Graph graph(me.gpu, stream, [&] {
            ok(sum_of(x, me.world, stream));
            me.meet();
          });
          me.meet();
          simulator().raise_async_error(me.rank, ncclRemoteError);
          simulator().hold_calls(me.rank, "ncclGroupEnd");
          graph.launch(stream);
          me.gpu.synchronize(stream);
          give_background_threads_time();
          // The abort's group would wait for the graph inside NCCL.
          const int64_t entered = simulator().counters(me.rank).held_calls;
          simulator().release_calls(me.rank);
          EXPECT(entered == 0);
        }
        wait_until([&] { return simulator().counters(me.rank).live_communicators == 0; });
        expect_error(sum_of(x, me.world, stream), StatusCode::kUnavailable, {"NCCL"});
      },
      {.strands_calls = true});
}

TEST_CASE("an error of NCCL's gives way to the failure of a rank that caused it", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const std::optional<ProcessGroup> alone = ok(me.world.subgroup({0}));
        const Future<Tensor> total = stuck_call(me);
        give_background_threads_time();
        if (alone) alone->abort("its disk is full");
        me.meet();
        if (me.rank == kVictim) simulator().raise_async_error(kVictim, ncclRemoteError);
        expect_error(total, StatusCode::kAborted, {"rank 0", "its disk is full"});
      },
      {.strands_calls = true});
}

TEST_CASE("an asynchronous error fails the futures and aborts", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Future<Tensor> total = stuck_call(me);
        if (me.rank == kVictim) simulator().raise_async_error(kVictim, ncclRemoteError);
        expect_error(total, StatusCode::kUnavailable, {"NCCL"});
        expect_aborted(me);
        me.gpu.synchronize(me.gpu.consumer);
      },
      {.strands_calls = true});
}

TEST_CASE("a peer that agrees and then goes silent is a timeout", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        expect_error(stuck_call(me, absl::Milliseconds(500)), StatusCode::kDeadlineExceeded);
        expect_aborted(me);
        me.gpu.synchronize(me.gpu.consumer);
      },
      {.strands_calls = true});
}

TEST_CASE("no future succeeds when an abort completes its event", "[faults]") {
  // Whether the future is polled all along, or first looked at when its event is long complete.
  const bool polled = GENERATE(true, false);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Future<Tensor> total = stuck_call(me);
        // An abort during the ranks' check on the host would fail the call by that path instead.
        give_background_threads_time();
        if (me.rank == 0) me.world.abort("enough");
        if (polled) expect_error(total, StatusCode::kAborted, {"enough"});
        expect_aborted(me);
        me.gpu.synchronize(me.gpu.consumer);
        expect_error(total, StatusCode::kAborted, {"enough"});
        expect_error(total.wait_on(me.gpu.consumer), StatusCode::kAborted);
      },
      {.strands_calls = true});
}

TEST_CASE("a device fault fails every rank's futures", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Future<Tensor> total = stuck_call(me);
        if (me.rank == kVictim) simulator().fault(kVictim);
        expect_error(total, StatusCode::kInternal, {"CUDA_ERROR_ILLEGAL_ADDRESS"});
        expect_aborted(me);
      },
      {.strands_calls = true});
}

}  // namespace funcol::test
