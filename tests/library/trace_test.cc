// Tracing, and dry runs.
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using Indices = std::vector<size_t>;

// Chains through futures, through a wait, through a list, and through shapes that are found late.
std::vector<Tensor> traced_program(const Tensor& x, const Tensor& ragged,
                                   const ProcessGroup& world) {
  const int peer = 1 - world.rank();
  const Future<Tensor> part = reduce_scatter_tensor(x, ReduceOp::kSum, 0, world);
  const Future<Tensor> joined = all_gather_tensor(ragged, 0, world, {.uneven = true});
  const Future<std::vector<Tensor>> swapped = all_to_all({part, joined}, world);
  const std::vector<Tensor> back = ok(all_to_all(swapped, world));
  const Future<std::vector<Tensor>> passed =
      exchange({{back[0], peer}}, {{{2, 3}, DType::kFloat32, peer, world.device()}}, world);
  return {back[1], ok(all_reduce_coalesced(passed, ReduceOp::kMax, world))[0]};
}

TEST_CASE("A trace has each call's operands, and replays on new inputs", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const auto inputs = [&](int seed) {
      return std::vector{owned(pattern({4, 3}, seed + world.rank())),
                         owned(pattern({world.rank() + 1}, seed + 2 + world.rank()))};
    };
    std::optional<TraceScope> scope(std::in_place);
    const std::vector<Tensor> first = inputs(0);
    traced_program(first[0], first[1], world);
    const Trace trace = scope->trace();
    scope.reset();

    const absl::Span<const TracedCall> calls = trace.calls();
    EXPECT(calls.size() == 7 && trace.inputs().size() == 2 && trace.unwaited().empty());
    EXPECT(calls[0].name == "reduce_scatter_tensor" && calls[0].group == "world");
    EXPECT(calls[0].arguments ==
           (on_gpus() ? "float32[4, 3] on a GPU, sum, dim 0" : "float32[4, 3], sum, dim 0"));
    EXPECT(calls[0].bytes_sent == 24);
    EXPECT(calls[2].name == "all_to_all" && calls[2].operands[0] == calls[0].results[0]);
    EXPECT(calls[2].operands[1] == TracedValue{1, 0, DType::kFloat32, Shape{3}});
    EXPECT(calls[3].operands == calls[2].results && calls[3].waited_after == 4U);
    EXPECT(!calls[2].waited_after && !calls[4].collective && calls[5].operands.empty());
    EXPECT(calls[4].operands[0] == calls[3].results[0] && calls[6].operands == calls[5].results);
    ok(compare_traces(trace, world));

    const std::vector<Tensor> second = inputs(10);
    const auto replayed = ok(trace.replay(second));
    const std::vector<Tensor> direct = traced_program(second[0], second[1], world);
    EXPECT(values_of<float>(ok(replayed[3])[1]) == values_of<float>(direct[0]));
    EXPECT(values_of<float>(ok(replayed[6])[0]) == values_of<float>(direct[1]));
    EXPECT(ok(replayed[4]).empty());
    expect_error(trace.replay({second[0]}), kRefused, {"has 2 inputs, not 1"});
    expect_error(trace.replay({second[1], second[1]}), kRefused, {"input 0", "float32[4, 3]"});
  });
}

TEST_CASE("A trace shows dropped futures, time blocked, and tensors that were written", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = owned(pattern({8}, 1));
    const TraceScope outer;
    static_cast<void>(broadcast(x, 0, world));
    const TraceScope inner;
    const Future<Tensor> sum = all_reduce(x, ReduceOp::kSum, world);
    Tensor y = ok(permute_tensor(x, {1, 0}, world));
    ok(y.mutable_values<float>())[0] = 1;
    const Future<void> late = barrier(world).then([] {});
    ok(all_reduce(y, ReduceOp::kSum, world));
    expect_error(broadcast(x, 7, world), kRefused);
    ok(late);

    const Trace trace = inner.trace();
    EXPECT(trace.unwaited() == Indices{0} && outer.trace().unwaited() == Indices{0, 1});
    EXPECT(trace.calls().size() == 4 && trace.inputs().size() == 2);
    EXPECT(trace.calls()[0].operands == trace.calls()[1].operands);
    EXPECT(!trace.calls()[3].operands[0].call);
    EXPECT(trace.calls()[1].blocked > absl::ZeroDuration());
    EXPECT(trace.blocked() >= trace.calls()[1].blocked + trace.calls()[3].blocked);
    const std::string printed = to_string(trace);
    for (const char* part :
         {"%0 = all_reduce(float32[8], sum) of in0 on \"world\" at ", "wait %1, blocked for ",
          "nobody waited for %0", "group \"world\": 4 calls, 96 bytes sent"}) {
      expect(contains(printed, part), printed);
    }
  });
}

TEST_CASE("Operands from continuations are inputs, with the shapes that they turn out to have",
          "[host]") {
  with_peer_held([](const ProcessGroup& world, absl::FunctionRef<void()> release_peer) {
    const TraceScope scope;
    const Future<Tensor> first = broadcast(owned(pattern({2}, 1)), 0, world);
    const Future<Tensor> made = first.then([](const Tensor&) { return owned(pattern({5}, 2)); });
    const auto sums = all_reduce_coalesced(when_all({first, made, made}), ReduceOp::kSum, world);
    const auto again = all_reduce_coalesced(sums, ReduceOp::kSum, world);
    if (world.rank() == 0) {
      expect_error(scope.trace().replay({meta({2})}), kRefused, {"still waiting"});
      release_peer();
    }
    ok(again);
    const Trace trace = scope.trace();
    EXPECT(trace.inputs().size() == 4 && trace.inputs()[3].shape == Shape{5});
    EXPECT(trace.calls()[1].bytes_sent == 48 &&
           trace.calls()[2].operands == trace.calls()[1].results);
    const Tensor two = owned(pattern({2}, 3));
    const Array five = pattern({5}, 4);
    expect_error(trace.replay({two, two, two, two}), kRefused, {"input 2"});
    expect_tensor(ok(ok(trace.replay({two, two, owned(five), owned(five)}))[2])[2],
                  sum({five, five, five, five}));
  });
}

TEST_CASE("Calls on buffers are traced, and refuse to replay", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const TraceScope scope;
    float values[4] = {};
    const Buffer buffer{values, 4, DType::kFloat32};
    ok(world.all_reduce(buffer, buffer, ReduceOp::kSum));
    const Trace trace = scope.trace();
    EXPECT(trace.totals() == std::vector<GroupTotals>{{"world", 1, 16}});
    expect_error(trace.replay({}), kRefused, {"ProcessGroup::all_reduce", "cannot be replayed"});
  });
}

Trace dry_trace(int rank, int64_t length, int calls) {
  const ProcessGroup world = ok(init_dry_run(rank, 4));
  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
  const TraceScope scope;
  ok(all_reduce(meta({8}), ReduceOp::kSum, {mesh, "dp"}));
  for (int call = 0; call < calls; ++call) ok(all_gather_tensor(meta({length}), 0, {mesh, "tp"}));
  return scope.trace();
}

TEST_CASE("Traces are compared on the groups that their ranks share", "[host]") {
  CHECK(!first_difference(dry_trace(0, 4, 1), dry_trace(1, 4, 1)));
  CHECK(!first_difference(dry_trace(0, 4, 1), dry_trace(2, 5, 1)));
  const std::string unlike = first_difference(dry_trace(0, 4, 1), dry_trace(1, 5, 1)).value_or("");
  CHECK(contains(unlike, "call 1 of group \"tp\": rank 0 called all_gather_tensor(float32[4]"));
  CHECK(contains(unlike, "rank 1 called all_gather_tensor(float32[5]"));
  CHECK(contains(first_difference(dry_trace(0, 4, 0), dry_trace(1, 4, 1)).value_or(""),
                 "rank 0 made no such call"));

  on_ranks(4, [](const ProcessGroup& world) {
    const Trace trace = dry_trace(world.rank(), 4, world.rank() == 3 ? 3 : 2);
    expect_error(compare_traces(trace, world), kDisagreed,
                 {"call 3 of group \"tp\"", "rank 2 made no such call", "rank 3 called"});
    expect_usable(world);
  });
}

// The rank receives `length` elements from the rank before it, and sends 4 to the next.
Trace ring_trace(int rank, int64_t length) {
  const ProcessGroup world = ok(init_dry_run(rank, 3));
  const TraceScope scope;
  ok(recv({length}, DType::kFloat32, (rank + 2) % 3, world));
  ok(send(meta({4}), (rank + 1) % 3, world));
  return scope.trace();
}

TEST_CASE("A trace's messages are compared only with their other ends", "[host]") {
  CHECK(!first_difference(ring_trace(0, 4), ring_trace(1, 4)));
  CHECK(!first_difference(ring_trace(1, 5), ring_trace(2, 4)));
  const std::string unlike = first_difference(ring_trace(0, 4), ring_trace(1, 5)).value_or("");
  CHECK(contains(unlike, "the traces differ at message 1 of group "));
  CHECK(contains(unlike, ": rank 0 called send(float32[4])"));
  CHECK(contains(unlike, "; rank 1 called recv(float32[5])"));
  CHECK(contains(first_difference(TraceScope().trace(), ring_trace(1, 4)).value_or(""),
                 "the empty trace made no such call; rank 1 called recv"));
}

TEST_CASE("Each argument of an uneven call that ranks must share is in its fingerprint", "[host]") {
  using Make = std::function<Future<Tensor>(const ProcessGroup&)>;
  const Tensor x = meta({3, 3});
  const Tensor wider = meta({3, 4});
  const Tensor ints = ok(Tensor::meta({3, 3}, DType::kInt32));
  const auto reducing = [](const Tensor& input, ReduceOp op, int dim,
                           const std::vector<int64_t>& sizes) {
    return Make([=](const ProcessGroup& world) {
      return reduce_scatter_tensor(input, op, dim, world, {.sizes = sizes});
    });
  };
  const auto scattering = [](const Tensor& input, int dim, int root,
                             const std::vector<int64_t>& sizes) {
    return Make([=](const ProcessGroup& world) {
      return scatter(input, dim, root, world, {.sizes = sizes});
    });
  };
  const auto gathering = [](const Tensor& input, int dim, int root, bool uneven = true) {
    return Make([=](const ProcessGroup& world) {
      return gather(input, dim, root, world, {.uneven = uneven});
    });
  };
  const auto exchanging = [](const Tensor& input) {
    return Make([=](const ProcessGroup& world) {
      return all_to_all_single(input, world, {.input_splits = {1, 2}});
    });
  };
  const auto listing = [](const std::vector<Tensor>& list, int root) {
    return Make([=](const ProcessGroup& world) { return scatter(list, root, world); });
  };
  const std::vector<Make> calls = {reducing(x, ReduceOp::kSum, 0, {1, 2}),
                                   reducing(x, ReduceOp::kSum, 0, {2, 1}),
                                   reducing(x, ReduceOp::kSum, 1, {1, 2}),
                                   reducing(x, ReduceOp::kMax, 0, {1, 2}),
                                   reducing(wider, ReduceOp::kSum, 0, {1, 2}),
                                   reducing(ints, ReduceOp::kSum, 0, {1, 2}),
                                   scattering(x, 0, 0, {1, 2}),
                                   scattering(x, 0, 0, {2, 1}),
                                   scattering(x, 0, 1, {1, 2}),
                                   scattering(meta({4, 3}), 0, 0, {2, 2}),
                                   scattering(meta({4, 3}), 0, 0, {}),
                                   gathering(x, 0, 0),
                                   gathering(x, 1, 0),
                                   gathering(x, 0, 1),
                                   gathering(x, 0, 0, false),
                                   gathering(wider, 0, 0),
                                   gathering(ints, 0, 0),
                                   exchanging(x),
                                   exchanging(wider),
                                   exchanging(ints),
                                   listing({x, x}, 0),
                                   listing({x, x}, 1),
                                   listing({x, wider}, 0),
                                   listing({ints, ints}, 0)};
  const auto trace_of = [&](int rank, size_t index) {
    const ProcessGroup world = ok(init_dry_run(rank, 2));
    const TraceScope scope;
    ok(calls[index](world));
    return scope.trace();
  };
  std::vector<Trace> traces;
  for (size_t index = 0; index < calls.size(); ++index) {
    traces.push_back(trace_of(0, index));
    const Trace peer = trace_of(1, index);
    for (size_t other = 0; other <= index; ++other) {
      CAPTURE(index, other);
      CHECK(first_difference(traces[other], peer).has_value() == (other != index));
    }
  }
}

TEST_CASE("In a dry run, calls that first hear from the other ranks finish", "[host]") {
  const ProcessGroup world = ok(init_dry_run(0, 4));
  const std::optional<ProcessGroup> pair = ok(world.subgroup({0, 1}));
  REQUIRE(pair.has_value());
  CHECK(pair->size() == 2);
  CHECK_FALSE(ok(world.subgroup({2, 3})).has_value());

  const std::vector<float> input(3);
  std::vector<float> output(5);
  CHECK(pair->all_to_all(as_buffer(input), as_buffer(output),
                         {.input_counts = {1, 2}, .output_counts = {1, 4}})
            .wait()
            .ok());

  const Tensor x = ok(Tensor::meta({3, 2}, DType::kFloat32));
  CHECK(ok(all_gather_tensor(x, 0, *pair, {.uneven = true}).wait()).shape()[0] == 6);
  CHECK(ok(all_gather_tensor(x, 0, *pair, {.sizes = {3, 1}}).wait()).shape()[0] == 4);
  CHECK(ok(all_to_all_single(x, *pair, {.input_splits = {1, 2}}).wait()).shape()[0] == 3);
  CHECK(ok(all_to_all({x, x}, *pair).wait())[1].shape() == x.shape());
  const AllToAllOptions shaped{.output_shapes = {{3, 2}, {7}}};
  CHECK(ok(all_to_all({x, x}, *pair, shaped).wait())[1].numel() == 7);
}

TEST_CASE("A dry run gives one rank's calls and bytes for each mesh dim", "[host]") {
  const ProcessGroup world = ok(init_dry_run(1234, 4096));
  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"ddp", 8}, {"fsdp", 64}, {"tp", 8}}));
  const TraceScope scope;
  const PlacementList at_rest{Replicate(), StridedShard(0, 8), Shard(0)};
  const Tensor piece = ok(Tensor::meta({16, 4096}, DType::kFloat32, Device::cuda(5)));
  const DTensor weight =
      ok(DTensor::from_local(piece, mesh, at_rest, {.shape = Shape{8192, 4096}, .agree = false}));
  const DTensor gathered = ok(unshard(weight, "tp", {.dtype = DType::kBFloat16}));
  EXPECT(gathered.to_local().is_meta() && gathered.device() == Device::cuda(5));
  EXPECT(shape_of(gathered.to_local().shape()) == Shape{1024, 4096});
  ok(all_reduce(meta({1024}), ReduceOp::kSum, {mesh, "tp"}));
  const Tensor routed = ok(all_to_all_single(
      meta({8, 2}), {mesh, "tp"}, {.input_splits = Shape(8, 1), .output_splits = Shape(8, 3)}));
  EXPECT(shape_of(routed.shape()) == Shape{24, 2});
  EXPECT(ok(all_gather_tensor(meta({3}), 0, {mesh, "ddp"}, {.uneven = true})).numel() == 24);
  ok(send(meta({5}), 0, {mesh, "ddp"}));
  expect_error(reduce_scatter_tensor(meta({7}), ReduceOp::kSum, 0, {mesh, "tp"}), kRefused);

  CHECK(scope.trace().totals() == std::vector<GroupTotals>{{"fsdp", 1, 63 * 16 * 4096 * 2},
                                                           {"tp", 2, 2 * 7 * 512 + 7 * 8},
                                                           {"ddp", 2, 7 * 12 + 20}});
  expect_error(init_dry_run(4, 4), kRefused, {"rank"});
  expect_error(DTensor::from_local(piece, mesh, at_rest), kRefused, {"shape must be given"});
}

}  // namespace
}  // namespace funcol::test
