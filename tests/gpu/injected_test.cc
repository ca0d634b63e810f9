// What the backend does when the simulator makes CUDA or NCCL fail.
#include <absl/time/clock.h>
#include <nccl.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "calls.h"
#include "gpu_ranks.h"
#include "nccl/comm_cache.h"
#include "runtime/group_handle.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using absl::StatusCode;
using detail::text;

constexpr int kVictim = 1;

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
  const Tensor x = warm_input(me);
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
          const int64_t before = simulator().counters(me.rank).nccl_calls;
          const std::vector<Future<Tensor>> calls = {sum_of(x, me.world, stream),
                                                     sum_of(y, *other, stream),
                                                     sum_of(y, *unconnected, stream)};
          EXPECT(simulator().counters(me.rank).nccl_calls == before);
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
        const Tensor x = warm_input(me);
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
        const Tensor x = warm_input(me);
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

TEST_CASE("an error of NCCL's gives way to a disagreement that is yet to be found", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Tensor x = warm_input(me);
        me.meet();
        Future<Tensor> total;
        me.rank_zero_first([&] {
          total = sum_of(me.rank == 0 ? x : ok(x.reshape({x.numel()})), me.world, me.gpu.producer);
          if (me.rank != 0) return;
          simulator().raise_async_error(0, ncclRemoteError);
          // Long enough for the watchdog to see the error.
          absl::SleepFor(absl::Milliseconds(70));
        });
        expect_error(total, kDisagreed);
        me.meet();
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

TEST_CASE("failed communicators report the first cause, and stay for one joint abort", "[faults]") {
  on_gpu_ranks([](const GpuRank& me) {
    namespace nccl = detail::nccl;
    nccl::CommCache comms(*ok(nccl::NcclApi::load()), *ok(nccl::Gpu::get(me.gpu.device)));
    detail::Communicator& group = detail::communicator_of(me.world);
    const nccl::CommCache::Key key{&group, std::nullopt};
    const std::shared_ptr<nccl::Comm> comm = comms.add(key);
    EXPECT(comms.poll(*comm) == absl::OkStatus());
    comms.request_abort(absl::AbortedError("first"));
    comms.request_abort(absl::InternalError("second"));
    EXPECT(comms.poll(*comm) == absl::AbortedError("first"));
    comms.close(group);
    EXPECT(comms.find(key) == comm);
  });
}

TEST_CASE("a failed call keeps its borrowed input while its kernel may run", "[faults]") {
  // If so, funcol never learns that the kernel has ended.
  const bool query_fails = GENERATE(false, true);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Gpu& gpu = me.gpu;
        const Tensor like = warm_input(me);
        const auto deletions = std::make_shared<std::atomic<int>>(0);
        me.meet();
        if (me.rank == kVictim) {
          Tensor x = ok(
              Tensor::from_blob(const_cast<void*>(like.data()), like.shape(), DType::kFloat32,
                                {.device = gpu.device, .deleter = [deletions] { ++*deletions; }}));
          const Future<Tensor> total = sum_of(std::move(x), me.world, gpu.producer);
          ok(total.wait_on(gpu.consumer));
          give_background_threads_time();
          simulator().hold_calls(kVictim, "ncclCommAbort");
          if (query_fails) {
            simulator().fail_call(kVictim, "cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
          } else {
            me.world.abort("enough");
          }
          const absl::Status outcome = status_of(total);
          give_background_threads_time();
          const int early = *deletions;
          simulator().release_calls(kVictim);
          EXPECT(!outcome.ok() && early == 0);
          gpu.synchronize(gpu.consumer);
          if (!query_fails) wait_until([&] { return *deletions == 1; });
        }
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a block that is reused for want of memory waits for its last reader", "[faults]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    ok(release_device_cache(gpu.device));
    const Array values = pattern({96}, me.rank);
    const Tensor sink = gpu.zeros({96}, gpu.consumer);
    Tensor x = gpu.upload(values, gpu.consumer);
    const void* block = x.data();
    Gate gate(gpu, gpu.consumer);
    gpu.copy(std::exchange(x, {}), sink, gpu.consumer);
    simulator().fail_call(me.rank, "cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
    const Tensor zeros = gpu.zeros({96}, gpu.producer);
    EXPECT(zeros.data() == block);
    give_background_threads_time();
    gate.open();
    gpu.expect_values(sink, values, gpu.consumer);
  });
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
