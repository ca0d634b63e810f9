// The order of Tensor::copy_from among streams and calls.
#include <memory>
#include <utility>
#include <vector>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

TEST_CASE("copy_from follows its source's stream", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Array row = pattern({1, 96}, 1);
    const Tensor staged = gpu.upload(row, gpu.producer);
    Tensor cache = gpu.upload(pattern({2, 96}, 2), gpu.consumer);
    Tensor source = gpu.zeros({1, 96}, gpu.producer);
    Gate reader(gpu, gpu.consumer);
    Gate writer(gpu, gpu.producer);
    gpu.copy(staged, source, gpu.producer);
    ok(cache.copy_from(source, {0, 0}, gpu.bystander));
    ok(cache.copy_from(std::exchange(source, {}), {1, 0}, gpu.consumer));
    reader.open();
    give_background_threads_time();
    writer.open();
    gpu.expect_values(cache, join({row, row}, 0), gpu.consumer);
  });
}

TEST_CASE("copy_from waits for the streams and the calls that read its target", "[streams]") {
  const bool by_call = GENERATE(false, true);
  on_gpu_ranks([&](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const std::vector<Array> inputs = inputs_for(me.world, 1);
    Tensor x = warm_input(me);
    const Array later = pattern(inputs[0].shape, 9);
    const Tensor source = gpu.upload(later, gpu.consumer);
    Tensor read = gpu.zeros(x.shape(), gpu.producer);
    const void* storage = x.data();
    Future<Tensor> total;
    Gate gate(gpu, gpu.producer);
    // The other ranks' calls, and so the reading of `x`, begin only after rank 0 has written it.
    me.rank_zero_first([&] {
      if (by_call) {
        total = sum_of(x, me.world, gpu.producer);
        read = ok(total.wait_on(gpu.bystander));
      } else {
        gpu.copy(x, read, gpu.producer);
      }
      ok(x.copy_from(source, {}, gpu.consumer));
      give_background_threads_time();
      gate.open();
      give_background_threads_time();
    });
    EXPECT(x.data() == storage);
    gpu.expect_values(read, by_call ? sum(inputs) : inputs[me.rank],
                      by_call ? gpu.bystander : gpu.producer);
    gpu.expect_values(x, later, gpu.consumer);
    if (by_call) ok(total);
  });
}

TEST_CASE("copy_from passes on the error of its source's call", "[faults]") {
  on_gpu_ranks(
      [](const GpuRank& me) {
        const Stream stream = me.gpu.producer;
        const Tensor x = warm_input(me);
        Tensor cache = me.gpu.zeros(x.shape(), stream);
        Future<Tensor> total;
        Tensor early;
        me.rank_zero_first([&] {
          // The ranks differ only in the shape, so NCCL's kernels run to their end.
          total = sum_of(me.rank == 0 ? x : ok(x.reshape({1, x.numel()})), me.world, stream);
          if (me.rank != 0) return;
          early = ok(total.wait_on(stream));
          ok(cache.copy_from(early, {}, stream));
        });
        expect_error(total, kDisagreed);
        if (me.rank == 0) {
          expect_error(cache.to(Device::cpu()), kDisagreed);
          Tensor other = me.gpu.zeros(x.shape(), stream);
          expect_error(other.copy_from(early, {}, stream), kDisagreed);
          expect_error(cache.copy_from(ok(other.narrow(0, 0, 1)), {}, stream), kDisagreed);
          ok(cache.copy_from(other, {}, stream));
          ok(cache.to(Device::cpu()));
        }
        me.meet();
      },
      {.strands_calls = true});
}

TEST_CASE("a graph replays copy_from", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const Array whole = pattern({4, 3}, 1);
    Tensor cache = gpu.upload(whole, stream);
    const Tensor column = gpu.zeros({4, 1}, stream);
    const std::unique_ptr<Graph> graph = capture(me, stream, [&] {
      Tensor copy = cache;
      expect_error(copy.copy_from(column, {0, 2}, stream), kRefused, {"is shared"});
      copy = {};
      ok(cache.copy_from(column, {0, 2}, stream));
    });
    for (const int seed : {2, 3}) {
      const Array values = pattern({4, 1}, seed);
      gpu.copy(gpu.upload(values, stream), column, stream);
      graph->launch(stream);
      gpu.expect_values(cache, join({narrow(whole, 1, 0, 2), values}, 1), stream);
    }
  });
}

}  // namespace
}  // namespace funcol::test
