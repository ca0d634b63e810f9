// Calls that launch on their caller's stream.
#include <memory>
#include <optional>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

Future<Tensor> sum_on(const Operand& x, const ProcessGroup& group, Stream stream,
                      std::optional<absl::Duration> timeout = {}) {
  return all_reduce(x, ReduceOp::kSum, group,
                    {.timeout = timeout, .stream = stream, .same_stream = true});
}

}  // namespace

TEST_CASE("a call on its caller's stream lies between that stream's work", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    for (const Stream stream : {gpu.producer, Stream(), Stream(CU_STREAM_PER_THREAD)}) {
      // The first use of all is launched by funcol's thread.
      for (const int seed : {1, 2}) {
        const std::vector<Array> inputs = inputs_for(me.world, seed);
        const Tensor staged = gpu.upload(inputs[me.rank], stream);
        const Tensor x = gpu.zeros(staged.shape(), stream);
        const Tensor sink = gpu.zeros(staged.shape(), stream);
        Gate gate(gpu, stream);
        gpu.copy(staged, x, stream);
        const Future<Tensor> total = sum_on(x, me.world, stream);
        gpu.copy(ok(total.wait_on(stream)), sink, stream);
        const Tensor elsewhere = ok(total.wait_on(gpu.consumer));
        EXPECT(!total.ready());
        gate.open();
        gpu.expect_values(elsewhere, sum(inputs), gpu.consumer);
        gpu.expect_values(sink, sum(inputs), stream);
        ok(total);
      }
    }
  });
}

TEST_CASE("a call on its caller's stream waits for none of the stream's later work", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = me.gpu.upload(inputs[me.rank], me.gpu.producer);
    // The first use is launched only after rank 0 has gated its stream.
    for (int use = 0; use < 2; ++use) {
      Future<Tensor> total;
      std::optional<Gate> gate;
      me.rank_zero_first([&] {
        total = sum_on(x, me.world, me.gpu.producer);
        gate.emplace(me.gpu, me.gpu.producer);
      });
      me.gpu.expect_values(ok(total), sum(inputs), me.gpu.consumer);
      gate->open();
    }
  });
}

TEST_CASE("calls keep one order whatever streams and modes they mix", "[groups]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const ProcessGroup twin = twin_of_world(me);
    const Tensor x = warm_input(me);
    const std::vector<Stream> streams = {gpu.producer, gpu.bystander, gpu.consumer};
    const Array once = sum(inputs_for(me.world, 1));
    Gate gate(gpu, gpu.producer);
    std::vector<Future<Tensor>> totals;
    // An odd call takes the result before it, from another group and on a stream that knows nothing
    // of that call.
    for (int call = 0; call < 12; ++call) {
      const AllReduceOptions options{.stream = streams[call * (me.rank % 2 + 1) % 3],
                                     .same_stream = (call + me.rank) % 4 != 3};
      totals.push_back(call % 2 == 0 ? all_reduce(x, ReduceOp::kSum, me.world, options)
                                     : all_reduce(totals.back(), ReduceOp::kSum, twin, options));
    }
    give_background_threads_time();
    for (const Future<Tensor>& total : totals) EXPECT(!total.ready());
    gate.open();
    for (int call = 0; call < 12; ++call) {
      gpu.expect_values(ok(totals[call]), call % 2 == 0 ? once : sum(std::vector(me.size, once)),
                        gpu.consumer);
    }
  });
}

TEST_CASE("calls with kernels and messages are right with same_stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const int previous = (me.rank + me.size - 1) % me.size;
    for (const int seed : {1, 2, 3}) {
      const std::vector<Array> inputs = inputs_for(me.world, seed);
      const Tensor x = gpu.upload(inputs[me.rank], stream);
      const Future<Tensor> joined =
          all_gather_tensor(x, 1, me.world, {.stream = stream, .same_stream = true});
      const Future<std::vector<Tensor>> passed =
          exchange({{x, (me.rank + 1) % me.size}},
                   {{inputs[0].shape, DType::kFloat32, previous, gpu.device}}, me.world,
                   {.stream = stream, .same_stream = true});
      gpu.expect_values(ok(joined.wait_on(stream)), join(inputs, 1), stream);
      gpu.expect_values(ok(passed.wait_on(stream)).front(), inputs[previous], stream);
      ok(when_all(joined, passed));
    }
  });
}

TEST_CASE("a call on its caller's stream keeps a dropped input from other streams", "[memory]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    Tensor x = warm_input(me);
    const Shape shape = shape_of(x.shape());
    Gate gate(gpu, gpu.consumer);
    const Future<Tensor> total = sum_on(std::move(x), me.world, gpu.consumer);
    std::vector<Tensor> neighbours(16);
    for (Tensor& tensor : neighbours) tensor = gpu.zeros(shape, gpu.producer);
    gate.open();
    gpu.expect_values(ok(total), sum(inputs_for(me.world, 1)), gpu.bystander);
  });
}

TEST_CASE("a call that asks for its caller's stream can be captured", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    ok(sum_on(x, me.world, stream));
    Tensor total;
    const std::unique_ptr<Graph> graph =
        capture(me, stream, [&] { total = ok(sum_on(x, me.world, stream).wait_on(stream)); });
    graph->launch(stream);
    me.gpu.expect_values(total, sum(inputs_for(me.world, 1)), stream);
  });
}

TEST_CASE("a capture that begins after a call on its stream waits for it on the host", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    const Tensor sink = gpu.zeros(x.shape(), gpu.consumer);
    Gate gate(gpu, gpu.producer);
    const Future<Tensor> earlier = sum_on(x, me.world, gpu.producer);
    std::unique_ptr<Graph> graph;
    EXPECT(open_gate_during(gate, [&] {
      graph = capture(me, gpu.producer,
                      [&] { gpu.copy(ok(earlier.wait_on(gpu.producer)), sink, gpu.producer); });
    }));
    graph->launch(gpu.consumer);
    gpu.expect_values(sink, sum(inputs_for(me.world, 1)), gpu.consumer);
  });
}

TEST_CASE("a call is refused a stream to launch on that the driver rejects", "[faults]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Tensor x = warm_input(me);
    // As for another GPU's stream, which the simulator itself would report.
    simulator().fail_call(me.rank, "cuEventRecord", 1, CUDA_ERROR_INVALID_HANDLE);
    EXPECT(!sum_on(x, me.world, me.gpu.bystander).wait().ok());
    warm_up(me.world, me.gpu);
  });
}

TEST_CASE("a call that hangs on its caller's stream times out, and frees the stream",
          "[failures]") {
  // If not, rank 1 does not call at all.
  const bool stream_is_late = GENERATE(true, false);
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        std::optional<Gate> gate;
        if (me.rank == 1) gate.emplace(me.gpu, stream);
        me.meet();
        if (me.rank != 1 || stream_is_late) {
          expect_error(sum_on(x, me.world, stream, absl::Seconds(1)),
                       absl::StatusCode::kDeadlineExceeded,
                       {stream_is_late ? "some stream has not reached it" : "rank 1"});
        }
        if (me.rank != 1) me.gpu.synchronize(stream);
        me.meet();
      },
      {.strands_calls = true});
}

}  // namespace funcol::test
