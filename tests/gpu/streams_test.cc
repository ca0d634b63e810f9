// How calls are ordered against the caller's streams, and captured from them.
#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/captured_errors.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

constexpr absl::Duration kMoment = absl::Milliseconds(20);

}  // namespace

TEST_CASE("inputs are read after the producer's stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    int seed = 0;
    for (const Call& call : every_call()) {
      // A first use and a later one are launched by different threads.
      for (int use = 0; use < 2; ++use) {
        const std::vector<Array> inputs = inputs_for(me.world, ++seed);
        const Tensor staged = gpu.upload(inputs[me.rank], gpu.producer);
        const Tensor x = gpu.zeros(staged.shape(), gpu.producer);
        Gate gate(gpu, gpu.producer);
        gpu.copy(staged, x, gpu.producer);
        const Future<Tensor> future = call.start(x, me.world, gpu.producer);
        expect_error(future.wait_for(kMoment), absl::StatusCode::kDeadlineExceeded);
        gate.open();
        const Tensor result = ok(future);
        if (const std::optional<Array> expected = call.expected(inputs, me.rank)) {
          gpu.expect_values(result, *expected, gpu.bystander);
        }
        gpu.expect_values(x, inputs[me.rank], gpu.producer);
      }
    }
  });
}

TEST_CASE("inputs are read after the default stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor staged = gpu.upload(inputs[me.rank], Stream());
    const Tensor x = gpu.zeros(staged.shape(), Stream());
    Gate gate(gpu, Stream());
    gpu.copy(staged, x, Stream());
    const Future<Tensor> total = all_reduce(x, ReduceOp::kSum, me.world);
    gate.open();
    gpu.expect_values(ok(total.wait_on(Stream())), sum(inputs), Stream());
  });
}

TEST_CASE("wait_on orders the consumer without waiting for a gated stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    int seed = 0;
    for (const Call& call : every_call()) {
      expect_right(call, me.world, gpu);
      const std::vector<Array> inputs = inputs_for(me.world, ++seed);
      const std::optional<Array> expected = call.expected(inputs, me.rank);
      const Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
      const Tensor sink = gpu.zeros(expected ? expected->shape : Shape{1}, gpu.consumer);
      Gate gate(gpu, gpu.producer);
      const Future<Tensor> future = call.start(x, me.world, gpu.producer);
      const Tensor result = ok(future.wait_on(gpu.consumer));
      if (expected) gpu.copy(result, sink, gpu.consumer);
      EXPECT(!future.ready());
      gate.open();
      if (expected) gpu.expect_values(sink, *expected, gpu.consumer);
      ok(future);
    }
  });
}

TEST_CASE("wait_on does not wait for a late peer", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = warm_input(me);
    const Tensor sink = gpu.zeros(x.shape(), gpu.consumer);
    Future<Tensor> total;
    me.rank_zero_first([&] {
      total = sum_of(x, me.world, gpu.producer);
      gpu.copy(ok(total.wait_on(gpu.consumer)), sink, gpu.consumer);
      if (me.rank == 0) EXPECT(!total.ready());
    });
    gpu.expect_values(sink, sum(inputs), gpu.consumer);
    ok(total);
  });
}

TEST_CASE("a result that wait_on handed out gives its call's later error", "[faults]") {
  // The ranks differ only in the shape, so NCCL's kernels run to their end.
  const auto start = [](const GpuRank& me, const Tensor& x) {
    return sum_of(me.rank == 0 ? x : ok(x.reshape({1, x.numel()})), me.world, me.gpu.producer);
  };
  const CapturedErrors errors;
  on_gpu_ranks(
      [&](const GpuRank& me) {
        const Tensor x = warm_input(me);
        const ProcessGroup twin = twin_of_world(me);
        if (me.rank != 0) {
          me.meet();
          expect_error(start(me, x), kDisagreed);
          EXPECT(!sum_of(x, twin, me.gpu.producer).wait().ok());
          return me.meet();
        }
        const Future<Tensor> total = start(me, x);
        Tensor early = ok(total.wait_on(me.gpu.consumer));
        const Tensor copy = ok(early.clone());
        const Future<Tensor> next = sum_of(copy, twin, me.gpu.consumer);
        me.meet();
        expect_error(copy.to(Device::cpu()), kDisagreed, {"ranks disagree"});
        expect_error(next, kDisagreed);
        expect_error(early.to_vector<float>(), kDisagreed);
        expect_error(early.clone(), kDisagreed);
        expect_error(early.mutable_data(), kDisagreed);
        expect_error(to_dlpack(early), kDisagreed);
        expect_error(concatenate({early, x}, 0), kDisagreed);
        ok(x.to(Device::cpu()));
        me.meet();
      },
      {.strands_calls = true});
  CHECK(errors.lines().empty());
}

TEST_CASE("wait_on waits for its own call whatever came since", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
    const Future<Tensor> finished = sum_of(x, me.world, gpu.producer);
    ok(finished);

    // These take the finished call's event from the pool, and any that the first gave back early.
    Gate gate(gpu, gpu.producer);
    std::vector<Future<Tensor>> held(8);
    for (Future<Tensor>& future : held) future = sum_of(x, me.world, gpu.producer);
    gpu.expect_values(ok(finished.wait_on(gpu.consumer)), sum(inputs), gpu.consumer);
    const Tensor first = ok(held.front().wait_on(gpu.consumer));
    const Tensor last = ok(held.back().wait_on(gpu.bystander));
    gate.open();
    gpu.expect_values(first, sum(inputs), gpu.consumer);
    gpu.expect_values(last, sum(inputs), gpu.bystander);
    ok(when_all(held));
  });
}

TEST_CASE("a chain is queued whole behind a gated stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    for (const bool gated : {false, true}) {
      const std::vector<Array> inputs = inputs_for(me.world, gated ? 1 : 2);
      const Tensor x = gpu.upload(inputs[me.rank], gpu.producer);
      Gate gate(gpu, gpu.producer);
      if (!gated) gate.open();
      // Each link names a stream that knows nothing of the link before.
      const Future<Tensor> part =
          reduce_scatter_tensor(x, ReduceOp::kSum, 1, me.world, {.stream = gpu.producer});
      const Future<Tensor> whole = all_gather_tensor(part, 1, me.world, {.stream = gpu.bystander});
      const Future<std::vector<Tensor>> both =
          all_reduce_coalesced({whole, x}, ReduceOp::kSum, me.world, {.stream = gpu.consumer});
      const std::vector<Tensor> results = ok(both.wait_on(gpu.consumer));
      if (gated) {
        EXPECT(!both.ready());
        gate.open();
      }
      gpu.expect_values(results[0], sum(std::vector(me.size, sum(inputs))), gpu.consumer);
      gpu.expect_values(results[1], sum(inputs), gpu.consumer);
      ok(both);
    }
  });
}

TEST_CASE("a call leaves the thread's current context as it was", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const auto current = [] {
      CUcontext context = nullptr;
      EXPECT(cuda().cuCtxGetCurrent(&context) == CUDA_SUCCESS);
      return context;
    };
    const auto check = [&] {
      CUcontext before = current();
      warm_up(me.world, me.gpu);
      EXPECT(current() == before);
      return CUDA_SUCCESS;
    };
    check();
    check();
    me.gpu.run(check);
  });
}

TEST_CASE("a graph replays captured calls on new data", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    for (const Call& call : every_call()) {
      expect_right(call, me.world, gpu);
      const std::vector<Array> shapes = inputs_for(me.world, 0);
      const std::optional<Array> sample = call.expected(shapes, me.rank);
      const Tensor x = gpu.zeros(shapes[0].shape, stream);
      const Tensor sink = gpu.zeros(sample ? sample->shape : Shape{1}, stream);
      const std::unique_ptr<Graph> graph = capture(me, stream, [&] {
        const Tensor result = ok(call.start(x, me.world, stream).wait_on(stream));
        if (sample) gpu.copy(result, sink, stream);
      });
      // Only the graph holds the result now, so these must not be given its memory.
      std::vector<Tensor> neighbours(4);
      for (Tensor& tensor : neighbours) tensor = gpu.zeros(sink.shape(), stream);

      for (const int seed : {1, 2}) {
        const std::vector<Array> inputs = inputs_for(me.world, seed);
        gpu.copy(gpu.upload(inputs[me.rank], stream), x, stream);
        graph->launch(stream);
        if (sample) gpu.expect_values(sink, *call.expected(inputs, me.rank), stream);
      }
      const Array zeros{shape_of(sink.shape()), std::vector<float>(sink.numel())};
      for (const Tensor& tensor : neighbours) gpu.expect_values(tensor, zeros, stream);
    }
    warm_up(me.world, gpu);
  });
}

TEST_CASE("a graph replays a large reduction by the fold kernel", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    // Equal shares are gathered by NCCL's all-gather, and others by sends and receives.
    for (const int64_t length : {40000 * me.size, 100003}) {
      const Tensor x = gpu.zeros({length}, stream);
      const auto call = [&] { return all_reduce(x, ReduceOp::kMax, me.world, {.stream = stream}); };
      ok(call());
      Tensor result;
      const std::unique_ptr<Graph> graph =
          capture(me, stream, [&] { result = ok(call().wait_on(stream)); });
      for (const int seed : {1, 2}) {
        const std::vector<Array> inputs = patterns(me.size, {length}, seed);
        Array largest = inputs[0];
        for (const Array& input : inputs) {
          std::ranges::transform(largest.values, input.values, largest.values.begin(),
                                 std::ranges::max);
        }
        gpu.copy(gpu.upload(inputs[me.rank], stream), x, stream);
        graph->launch(stream);
        gpu.expect_values(result, largest, stream);
      }
    }
  });
}

TEST_CASE("a captured call waits for an operand that is still running", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    // On another communicator, so that NCCL does not order the two.
    const ProcessGroup other = twin_of_world(me);
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = warm_input(me);
    Gate gate(gpu, gpu.producer);
    const Future<Tensor> earlier = sum_of(x, other, gpu.producer);
    Future<Tensor> captured;
    std::unique_ptr<Graph> graph;
    const bool waited = open_gate_during(gate, [&] {
      graph =
          capture(me, gpu.consumer, [&] { captured = sum_of(earlier, me.world, gpu.consumer); });
    });
    EXPECT(waited);
    graph->launch(gpu.consumer);
    gpu.expect_values(ok(captured), sum(std::vector(me.size, sum(inputs))), gpu.consumer);
  });
}

TEST_CASE("captured calls that disagree never reach NCCL, so other groups go on", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::optional<ProcessGroup> pair = ok(me.world.subgroup({0, 1}));
    const Tensor x = gpu.zeros({8}, gpu.producer);
    const auto call = [&](ReduceOp op) {
      return all_reduce(x, op, me.world, {.stream = gpu.producer});
    };
    for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kMax}) ok(call(op));
    capture(me, gpu.producer, [&] {
      expect_error(call(me.rank == 1 ? ReduceOp::kMax : ReduceOp::kSum), kDisagreed, {"rank 1"});
    });
    if (pair) warm_up(*pair, gpu);
  });
}

TEST_CASE("a capture of the per-thread stream is refused, and the world goes on", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream per_thread(CU_STREAM_PER_THREAD);  // NOLINT(performance-no-int-to-ptr)
    const Tensor x = warm_input(me);
    capture(me, per_thread, [&] {
      expect_error(sum_of(x, me.world, per_thread), kRefused, {"cudaStreamPerThread"});
    });
    warm_up(me.world, me.gpu);
  });
}

TEST_CASE("the watchdog leaves a capture alone while it polls earlier work", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    warm_up(me.world, gpu);
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    const Tensor x = gpu.upload(inputs[me.rank], gpu.consumer);
    Gate gate(gpu, gpu.producer);
    const Future<Tensor> earlier = sum_of(x, me.world, gpu.producer);
    ok(earlier.wait_on(gpu.bystander));

    Future<Tensor> captured;
    const std::unique_ptr<Graph> graph = capture(me, gpu.consumer, [&] {
      captured = sum_of(x, me.world, gpu.consumer);
      give_background_threads_time();
      EXPECT(captured.ready());
    });
    EXPECT(!earlier.ready());
    gate.open();
    gpu.expect_values(ok(earlier), sum(inputs), gpu.bystander);
    graph->launch(gpu.consumer);
    gpu.expect_values(ok(captured), sum(inputs), gpu.consumer);
    ok(me.world.status());
  });
}

TEST_CASE("a capturing stream's wait for earlier work is a wait on the host", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Tensor x = warm_input(me);
    const Tensor sink = gpu.zeros(x.shape(), gpu.consumer);
    Gate gate(gpu, gpu.producer);
    const Future<Tensor> earlier = sum_of(x, me.world, gpu.producer);
    std::unique_ptr<Graph> graph;
    const bool waited = open_gate_during(gate, [&] {
      graph = capture(me, gpu.consumer,
                      [&] { gpu.copy(ok(earlier.wait_on(gpu.consumer)), sink, gpu.consumer); });
    });
    EXPECT(waited);
    graph->launch(gpu.consumer);
    gpu.expect_values(sink, sum(inputs_for(me.world, 1)), gpu.consumer);
  });
}

}  // namespace funcol::test
