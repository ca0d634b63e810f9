// Messages, broadcasts and scatters whose shapes only the sender knows.
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

Future<Tensor> recv_any(int source, const ProcessGroup& group, int tag = 0) {
  return recv(source, group, {.device = test_device(), .tag = tag});
}

// An operand off the root, whose shape and dtype are wrong for every call here.
Tensor placeholder() { return meta({7}, DType::kInt16); }

TEST_CASE("A receive with no shape takes any send, among receives that name one", "[ranks2]") {
  std::vector<Array> messages;
  for (int index = 0; index < 90; ++index) {
    const std::vector<Shape> shapes = {
        {index}, {}, {2, 0, 3}, Shape(kMaxDims, 1), {3, 200}, {1, 2, 3}, {index < 20 ? 300000 : 5}};
    messages.push_back(pattern(shapes[index % shapes.size()], index));
  }
  const bool one_at_a_time = GENERATE(false, true);
  on_ranks(2, [&](const ProcessGroup& world) {
    std::vector<Future<void>> sent;
    std::vector<Future<Tensor>> received;
    for (const Array& message : messages) {
      if (world.rank() == 0) {
        sent.push_back(send(sent.size() % 2 == 0 ? owned(message) : borrowed(message), 1, world));
        continue;
      }
      received.push_back(received.size() % 5 < 2 ? recv_any(0, world)
                                                 : recv(message.shape, DType::kFloat32, 0, world,
                                                        {.device = test_device()}));
      if (one_at_a_time) ok(received.back());
    }
    ok(when_all(sent));
    if (world.rank() == 1) expect_tensors(ok(when_all(received)), messages);
  });
}

TEST_CASE("A pipeline posts its receives early, and passes their futures on", "[ranks3]") {
  std::atomic<int> posted = 0;
  on_ranks(3, [&](const ProcessGroup& world) {
    const std::vector<int16_t> tokens = {3, 1, 4};
    if (world.rank() == 0) wait_until([&] { return posted == 2; });
    const Future<Tensor> x = world.rank() == 0 ? Future<Tensor>(tensor_of<int16_t>(tokens))
                                               : recv_any(world.rank() - 1, world);
    const Future<void> sent = world.rank() < 2 ? send(x, world.rank() + 1, world) : Future<void>();
    const Future<Tensor> shared =
        broadcast(world.rank() == 2 ? Operand(x) : meta({}), 2, world, {.shape_from_root = true});
    const Future<Tensor> total = all_reduce(shared, ReduceOp::kSum, world);
    if (world.rank() != 0) {
      EXPECT(!x.shape() && !x.dtype() && !shared.shape() && !shared.dtype() && !total.dtype());
      ++posted;
    }
    if (world.rank() < 2) ok(sent);
    EXPECT(values_of<int16_t>(ok(total)) == std::vector<int16_t>{9, 3, 12});
    EXPECT(values_of<int16_t>(ok(x)) == tokens && x.shape() == Dims({3}));
  });
}

TEST_CASE("A receive with no shape takes a tag, or any rank", "[host]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const auto message = [](int rank, int tag) { return pattern({rank, tag}, tag); };
    if (world.rank() != 0) {
      const Future<void> first = send(owned(message(world.rank(), 4)), 0, world, {.tag = 4});
      ok(send(owned(message(world.rank(), 5)), 0, world, {.tag = 5}));
      return ok(first);
    }
    for (int count = 0; count < 2; ++count) {
      const auto envelope = std::make_shared<Envelope>();
      const Tensor got = ok(recv(kAnyRank, world, {.tag = 5, .envelope = envelope}));
      expect_tensor(got, message(envelope->source, 5));
      EXPECT(envelope->count == got.numel());
    }
    for (const int source : {2, 1})
      expect_tensor(ok(recv_any(source, world, 4)), message(source, 4));
  });
}

TEST_CASE("An exchange receives any shape, also from its own rank", "[ranks3]") {
  const bool from_continuation = GENERATE(false, true);
  const bool on_host = GENERATE(false, true);
  on_ranks(3, [=](const ProcessGroup& world) {
    const auto message = [](int from, int to) { return pattern({from + 1, to + 2}, from); };
    const Device device = on_host ? Device::cpu() : test_device();
    std::vector<Send> sends;
    std::vector<Recv> recvs;
    std::vector<Array> expected;
    for (int peer = 0; peer < 3; ++peer) {
      const Tensor x = ok(owned(message(world.rank(), peer)).to(device));
      // On a rank with a GPU, an operand whose device is not yet known takes the GPU's queue.
      sends.push_back(
          {from_continuation ? Operand(barrier(world).then([x] { return x; })) : x, peer});
      expected.push_back(message(peer, world.rank()));
      recvs.push_back({.source = peer, .device = device, .any_shape = true});
    }
    recvs[1] = {expected[1].shape, DType::kFloat32, 1, device};
    const Future<std::vector<Tensor>> received = exchange(sends, recvs, world);
    const std::vector<Tensor> back = ok(all_to_all(received, world));
    for (int peer = 0; peer < 3; ++peer) {
      const Tensor got = ok(received)[peer];
      EXPECT(got.device() == device);
      expect_tensor(ok(got.to(test_device())), expected[peer]);
      expect_tensor(ok(back[peer].to(test_device())), message(world.rank(), peer));
    }
  });
}

TEST_CASE("A string is broadcast", "[host]") {
  const std::string text = GENERATE(std::string(), std::string("a prompt"));
  on_ranks(3, [&](const ProcessGroup& world) {
    const Tensor mine = world.rank() == 1 ? ok(Tensor::from_bytes(text)) : Tensor();
    const Future<Tensor> got = broadcast(mine, 1, world, {.shape_from_root = true});
    EXPECT(world.rank() != 1 || got.shape() == mine.shape());
    EXPECT(values_of<uint8_t>(ok(got)) == std::vector<uint8_t>(text.begin(), text.end()));
  });
}

TEST_CASE("The root tells the shapes of a broadcast and of each kind of scatter", "[ranks3]") {
  const int64_t rows = GENERATE(0, 2, 40000);
  const auto make_input = GENERATE(&owned, &borrowed);
  on_ranks(3, [=](const ProcessGroup& world) {
    const int rank = world.rank();
    const Array whole = pattern({rows, 6}, 0);
    const Tensor x = rank == 1 ? make_input(whole) : placeholder();
    expect_tensor(ok(broadcast(x, 1, world, {.shape_from_root = true})), whole);
    expect_tensor(ok(scatter(x, -1, 1, world, {.shape_from_root = true})),
                  chunk(whole, 1, rank, 3));

    // Rank 0 gives no sizes, and rank 2 has its own checked.
    const Shape sizes = {5, 0, 1};
    const ScatterOptions uneven{.sizes = rank == 0 ? Shape() : sizes, .shape_from_root = true};
    expect_tensor(ok(scatter(x, 1, 1, world, uneven)),
                  narrow(whole, 1, rank == 0 ? 0 : 5, sizes[rank]));

    const std::vector<Array> parts = {whole, pattern({}, 1), pattern({2, 1, 3}, 2)};
    std::vector<Tensor> list;
    if (rank == 1) list = {make_input(parts[0]), make_input(parts[1]), make_input(parts[2])};
    if (rank == 2 || (rank == 0 && on_gpus())) list = {placeholder()};
    expect_tensor(ok(scatter(list, 1, world, {.shape_from_root = true})), parts[rank]);

    const Tensor gradient = rank == 1 ? owned({{2}, {3, 6}}) : placeholder();
    expect_tensor(ok(reduce_adjoint(gradient, ReduceOp::kAvg, 1, world, {.shape_from_root = true})),
                  {{2}, {1, 2}});
  });
}

TEST_CASE("Results of unknown shape are the sender's storage on shared memory", "[host]") {
  const Array whole = pattern({2, 300000}, 0);
  const Tensor source = owned(whole);
  on_ranks(2, [&](const ProcessGroup& world) {
    const Tensor x = world.rank() == 0 ? source : Tensor();
    const Future<void> sent = world.rank() == 0 ? send(x, 1, world) : Future<void>();
    const Tensor copy = ok(broadcast(x, 0, world, {.shape_from_root = true}));
    const Tensor row = ok(scatter(x, 0, 0, world, {.shape_from_root = true}));
    if (world.rank() == 0) return ok(sent);
    const Tensor message = ok(recv(0, world));
    expect_tensor(message, whole);
    if (world.backend() != "shm") return;
    EXPECT(copy.data() == source.data() && message.data() == source.data());
    EXPECT(row.data() == ok(source.select(0, 1)).data());
  });
}

TEST_CASE("Ranks that disagree on a call with the root's shape are named", "[ranks3]") {
  const std::string how = GENERATE("option", "root", "dim", "sizes", "refused");
  CAPTURE(how);
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    const auto odd = [&](const char* way) { return world.rank() == 2 && how == way; };
    const Tensor x =
        world.rank() == 0 ? owned(pattern({3, how == "refused" ? 4 : 6}, 0)) : meta({3, 6});
    const Future<Tensor> part = scatter(
        x, odd("dim") ? 0 : 1, odd("root") ? 1 : 0, world,
        {.sizes = odd("sizes") ? Shape{1, 2, 3} : Shape(), .shape_from_root = !odd("option")});
    if (how == "refused" && world.rank() == 0) {
      expect_error(part, kRefused, {"does not divide"});
      wait_until([&] { return !world.status().ok(); });
    } else if (how == "sizes") {
      expect_error(part, kDisagreed, {"rank 0 sends a length of 2", "rank 2 expects 3"});
    } else {
      expect_error(part, kDisagreed, {how == "refused" ? "rank 0" : "rank 2", "any shape"});
    }
  });
}

TEST_CASE("A receive with no shape disagrees with a refused send, or a buffer", "[ranks2]") {
  const bool refused = GENERATE(false, true);
  on_failing_ranks(2, [=](const ProcessGroup& world) {
    if (world.rank() == 1) {
      return expect_error(recv_any(0, world), kDisagreed, {"rank 0", "rank 1", "recv(any shape"});
    }
    const Tensor x = owned(pattern({4}, 0));
    if (refused) {
      expect_error(send(meta({4}), 1, world), kRefused);
    } else {
      expect_error(world.send({x.data(), 4, x.dtype(), x.device()}, 1), kDisagreed);
    }
    wait_until([&] { return !world.status().ok(); });
  });
}

TEST_CASE("A trace links, compares and replays calls that find their shapes", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const int peer = 1 - world.rank();
    const auto mine = [&](int seed) { return owned(pattern({3}, seed + world.rank())); };
    const Trace trace = [&] {
      const TraceScope scope;
      const auto received = exchange(
          {{mine(0), peer}}, {{.source = peer, .device = test_device(), .any_shape = true}}, world);
      const Tensor total = ok(all_reduce_coalesced(received, ReduceOp::kSum, world))[0];
      ok(broadcast(total, 0, world, {.shape_from_root = true}));
      return scope.trace();
    }();
    ok(compare_traces(trace, world));
    EXPECT(trace.inputs().size() == 1 && trace.unwaited().empty());
    EXPECT(trace.calls()[1].results[0].shape == Shape{3} && trace.calls()[2].operands[0].call == 1);
    EXPECT(trace.calls()[3].bytes_sent == (world.rank() == 0 ? 12 : 0));
    const auto results = ok(when_all(ok(trace.replay({mine(10)}))));
    expect_tensor(results[3][0], sum({pattern({3}, 10), pattern({3}, 11)}));
  });
}

TEST_CASE("A dry run guesses the shapes that it would be told", "[host]") {
  const ProcessGroup world = ok(init_dry_run(1, 4));
  const auto shape = [](const Future<Tensor>& result) { return shape_of(ok(result).shape()); };
  CHECK(shape(recv(0, world)) == Shape{0});
  CHECK(shape(recv(kAnyRank, world)) == Shape{0});
  CHECK(shape(broadcast(meta({8, 3}), 0, world, {.shape_from_root = true})) == Shape{8, 3});
  CHECK(shape(scatter(meta({8, 3}), 0, 0, world, {.shape_from_root = true})) == Shape{2, 3});
  CHECK(shape(scatter(std::vector<Tensor>(), 0, world, {.shape_from_root = true})) == Shape{0});
}

}  // namespace
}  // namespace funcol::test
