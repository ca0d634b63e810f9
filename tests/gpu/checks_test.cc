// Warm calls are launched at once, and compared later in batches, which ranks cut where they like.
#include <string>
#include <vector>

#include "base/status.h"
#include "calls.h"
#include "gpu_ranks.h"
#include "runtime/group_handle.h"
#include "support/captured_errors.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::text;

// The same bytes as `x` to NCCL, whose kernels therefore run to their end.
Tensor flattened(const Tensor& x) { return ok(x.reshape({x.numel()})); }

Tensor host_tensor_like(const Tensor& x) { return ok(Tensor::zeros(x.shape(), x.dtype())); }

// The number that the world's next call will have.
uint64_t next_call_number(const GpuRank& me) {
  return detail::communicator_of(me.world).engine().calls().back().progress.number + 1;
}

}  // namespace

TEST_CASE("ranks may poll, wait and check first at different calls", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    const Tensor on_host = host_tensor_like(x);
    std::vector<Future<Tensor>> totals;
    for (int call = 1; call <= 60; ++call) {
      const AllReduceOptions options{.stream = stream, .check_first = call % 23 == me.rank};
      totals.push_back(all_reduce(x, ReduceOp::kSum, me.world, options));
      if (call % (3 + 4 * me.rank) == 0) static_cast<void>(totals.back().ready());
      if (call == 17 + me.rank) ok(totals.back());
      if (call % 25 == 0) static_cast<void>(all_reduce(on_host, ReduceOp::kSum, me.world));
      if (call % 27 == 0) expect_error(broadcast(x, me.size, me.world), kRefused);
    }
    for (const Tensor& total : ok(when_all(totals))) {
      me.gpu.expect_values(total, sum(inputs_for(me.world, 1)), me.gpu.consumer);
    }
  });
}

TEST_CASE("the first call that differs in a batch is named, with both lines", "[failures]") {
  const int odd_call = GENERATE(0, 1, 13, 29);
  // How rank 1's call differs.
  const std::string how = GENERATE("warm", "cold", "on the host", "refused");
  CAPTURE(odd_call, how);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        if (how == "warm") ok(sum_of(flattened(x), me.world, stream));
        const Tensor odd = how == "on the host" ? host_tensor_like(x) : flattened(x);
        const ReduceOp odd_op = how == "refused" ? ReduceOp::kBitAnd : ReduceOp::kSum;
        const uint64_t first = next_call_number(me);
        const AllReduceOptions options{.stream = stream};
        const SourceLocation usual_line = SourceLocation::current();
        const SourceLocation odd_line = SourceLocation::current();
        std::vector<Future<Tensor>> calls;
        // Rank 0 offers its first call alone, and then has all the rest before any other rank
        // calls.
        me.rank_zero_first([&] {
          for (int call = 0; call < 30; ++call) {
            calls.push_back(me.rank == 1 && (call == odd_call || call == odd_call + 5)
                                ? all_reduce(odd, odd_op, me.world, options, odd_line)
                                : all_reduce(x, ReduceOp::kSum, me.world, options, usual_line));
            if (call == 11 * me.rank) static_cast<void>(calls.back().ready());
          }
        });
        // Nobody waits or polls.
        wait_until([&] { return !me.world.status().ok(); });
        expect_error(
            me.world.status(), kDisagreed,
            {text("call ", first + odd_call, " of"), "rank 1 called",
             text("checks_test.cc:", usual_line.line()), text("checks_test.cc:", odd_line.line())});
        for (int call = 0; call < 30; ++call) EXPECT(!calls[call].wait().ok() || call < odd_call);
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("messages are batched, unless one end needs the other's header", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Array note = pattern({9}, 1);
    const Tensor x = me.gpu.upload(note, stream);
    std::vector<Future<void>> sent;
    std::vector<Future<Tensor>> received;
    for (int call = 0; call < 40 && me.rank < 2; ++call) {
      const bool check_first = call % (7 + 4 * me.rank) == 6;
      if (me.rank == 0) {
        sent.push_back(send(x, 1, me.world, {.stream = stream, .check_first = check_first}));
      } else {
        received.push_back(
            recv(note.shape, DType::kFloat32, 0, me.world,
                 {.stream = stream, .check_first = check_first, .device = me.gpu.device}));
        if (call % 9 == 0) static_cast<void>(received.back().ready());
      }
    }
    ok(when_all(sent));
    for (const Tensor& got : ok(when_all(received))) me.gpu.expect_values(got, note, stream);
  });
}

TEST_CASE("the first message that differs in a batch is named", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = me.gpu.zeros({2, 3}, stream);
        const auto message = [&](bool odd) {
          if (me.rank == 0) return send(x, 1, me.world, {.stream = stream});
          const Shape shape = odd ? Shape{3, 2} : Shape{2, 3};
          return recv(shape, x.dtype(), 0, me.world, {.stream = stream, .device = me.gpu.device})
              .then([](const Tensor&) {});
        };
        if (me.rank < 2) ok(message(false));
        std::vector<Future<void>> calls;
        me.rank_zero_first([&] {
          for (int call = 2; call <= 20 && me.rank < 2; ++call)
            calls.push_back(message(call >= 12));
        });
        wait_until([&] { return !me.world.status().ok(); });
        expect_error(me.world.status(), kDisagreed, {"message 12 ", "[2, 3]", "[3, 2]"});
        if (me.rank < 2) expect_error(calls[10], kDisagreed);
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a disagreement whose futures were all dropped is printed", "[faults]") {
  const CapturedErrors errors;
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        ok(sum_of(flattened(x), me.world, stream));
        static_cast<void>(sum_of(me.rank == 1 ? flattened(x) : x, me.world, stream));
        wait_until([&] { return !errors.lines().empty(); });
        me.meet();
      },
      {.strands_calls = true});
  CHECK(errors.lines().front().find("ranks disagree") != std::string::npos);
}

TEST_CASE("a call that the GPU has finished succeeds only once it is checked", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Tensor x = warm_input(me);
    // A host call that waits for its operand holds back the world's checks, but no launch.
    const Tensor one = ok(Tensor::from_values<int32_t>({1}, {1}));
    const ProcessGroup twin = twin_of_world(me);
    Future<Tensor> late;
    if (me.rank != 0) late = all_reduce(one, ReduceOp::kSum, twin);
    const Future<Tensor> on_host =
        all_reduce(me.rank == 0 ? Operand(one) : Operand(late), ReduceOp::kSum, me.world);
    const Future<Tensor> total = sum_of(x, me.world, me.gpu.producer);
    me.gpu.expect_values(ok(total.wait_on(me.gpu.consumer)), sum(inputs_for(me.world, 1)),
                         me.gpu.consumer);
    expect_error(total.wait_for(absl::Milliseconds(50)), absl::StatusCode::kDeadlineExceeded);
    me.meet();
    if (me.rank == 0) ok(all_reduce(one, ReduceOp::kSum, twin));
    ok(total);
  });
}

TEST_CASE("a chain in one batch fails from the link that differs", "[failures]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        const ProcessGroup twin = twin_of_world(me);
        ok(sum_of(flattened(x), me.world, stream));
        me.meet();
        Future<Tensor> link;
        Future<Tensor> elsewhere;
        me.rank_zero_first([&] {
          link = sum_of(sum_of(x, me.world, stream), me.world, stream);
          const Tensor early = ok(link.wait_on(stream));
          link = sum_of(me.rank == 1 ? flattened(early) : early, me.world, stream);
          link = sum_of(link, me.world, stream);
          // Only rank 0 has an operand that is bad.
          elsewhere = sum_of(me.rank == 0 ? Operand(link) : Operand(x), twin, stream);
        });
        expect_error(link, kDisagreed, {"rank 1"});
        expect_error(elsewhere, kDisagreed);
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("each deferred call has its own flight record", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    ok(sum_of(flattened(x), me.world, stream));
    const uint64_t first = next_call_number(me);
    std::vector<int64_t> times{absl::GetCurrentTimeNanos()};
    Future<Tensor> last;
    for (int call = 0; call < 20; ++call) {
      last = sum_of(call % 2 == 0 ? x : flattened(x), me.world, stream);
      times.push_back(absl::GetCurrentTimeNanos());
    }
    ok(last);
    const std::vector<detail::CallRecord> all = detail::communicator_of(me.world).engine().calls();
    const detail::CallRecord* records = &all[all.size() - 20];
    // The recorder's clock is an estimate.
    constexpr int64_t kSlackNs = 1'000'000;
    for (int call = 0; call < 20; ++call) {
      const detail::CallProgress& progress = records[call].progress;
      EXPECT(progress.number == first + call && progress.begun && records[call].finished_ns != 0);
      EXPECT(progress.fingerprint == records[call % 2].progress.fingerprint);
      EXPECT(records[call].operands.ndim == 2 - call % 2);
      EXPECT(progress.called_ns > times[call] - kSlackNs);
      EXPECT(progress.called_ns < times[call + 1] + kSlackNs);
    }
    EXPECT(records[0].progress.fingerprint != records[1].progress.fingerprint);
  });
}

}  // namespace funcol::test
