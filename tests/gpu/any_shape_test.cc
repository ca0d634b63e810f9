// Calls that find their shapes, among a GPU's launches and in graphs.
#include <memory>

#include "calls.h"
#include "gpu_ranks.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

TEST_CASE("a warm send is launched before a receive with no shape is called", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Stream stream = me.gpu.producer;
    const Tensor x = warm_input(me);
    for (const bool warm : {false, true}) {
      const auto step = [&] {
        if (me.rank == 0) ok(send(x, 1, me.world, {.stream = stream}).wait_on(stream));
        if (me.rank != 1) return;
        const Future<Tensor> got = recv(0, me.world, {.stream = stream, .device = me.gpu.device});
        me.gpu.expect_values(ok(got.wait_on(stream)), inputs_for(me.world, 1)[0], stream);
      };
      warm ? me.rank_zero_first(step) : step();
    }
    warm_up(me.world, me.gpu);
  });
}

TEST_CASE("a call on a host receive with no shape holds up no launch", "[streams]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Tensor x = warm_input(me);
    Future<void> returned;
    if (me.rank == 1) returned = send(recv(0, me.world), 0, me.world);
    ok(sum_of(x, me.world, me.gpu.producer));
    if (me.rank == 1) ok(returned);
    if (me.rank != 0) return;
    ok(send(Tensor::from_bytes("late"), 1, me.world));
    EXPECT(ok(recv(1, me.world)).numel() == 4);
  });
}

TEST_CASE("a graph keeps the shapes that were found at its capture", "[graphs]") {
  on_gpu_ranks([](const GpuRank& me) {
    const Gpu& gpu = me.gpu;
    const Stream stream = gpu.producer;
    const Tensor x =
        me.rank == 0 ? gpu.zeros({5, 2}, stream) : ok(Tensor::meta({}, DType::kBool, gpu.device));
    Tensor result;
    const auto step = [&] {
      result = ok(
          broadcast(x, 0, me.world, {.stream = stream, .shape_from_root = true}).wait_on(stream));
      if (me.rank == 1) ok(send(result, 0, me.world, {.stream = stream}).wait_on(stream));
      if (me.rank != 0) return;
      result = ok(recv(1, me.world, {.stream = stream, .device = gpu.device}).wait_on(stream));
    };
    step();
    gpu.synchronize(stream);
    const std::unique_ptr<Graph> graph = capture(me, stream, step);
    for (const int seed : {1, 2}) {
      if (me.rank == 0) gpu.copy(gpu.upload(pattern({5, 2}, seed), stream), x, stream);
      graph->launch(stream);
      gpu.expect_values(result, pattern({5, 2}, seed), stream);
    }
  });
}

}  // namespace
}  // namespace funcol::test
