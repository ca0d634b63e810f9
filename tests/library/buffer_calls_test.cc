// ProcessGroup's own calls, which write into the caller's memory.
#include <algorithm>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using Floats = std::vector<float>;

constexpr int kRanks = 3;
constexpr int kRoot = 1;

// Runs `body` at several sizes with each rank's values, which have kRanks equal parts.
void on_buffers(absl::FunctionRef<void(const ProcessGroup&, const std::vector<Array>&)> body) {
  const int64_t part = GENERATE(0, 1, 1500, 170001);
  CAPTURE(part);
  const std::vector<Array> all = patterns(kRanks, {kRanks * part});
  on_ranks(kRanks, [&](const ProcessGroup& world) { body(world, all); });
}

// A caller's own floats, on its rank's device.
class Storage {
 public:
  explicit Storage(const Floats& values) : tensor_(tensor_of<float>(values)) {
    whole = {ok(tensor_.mutable_data()), tensor_.numel(), DType::kFloat32, test_device()};
  }

  Buffer range(int64_t start, int64_t count) const {
    return {static_cast<float*>(whole.data) + start, count, whole.dtype, whole.device};
  }
  Buffer part(int index) const {
    return range(index * (whole.count / kRanks), whole.count / kRanks);
  }
  Array read() const { return {{whole.count}, values_of<float>(tensor_)}; }

  Buffer whole;

 private:
  Tensor tensor_;
};

Floats part_of(const Array& array, int index) { return chunk(array, 0, index, kRanks).values; }

// Calls `start` with a buffer of the size of `expected`, which it must fill.
void expect_output(const Floats& expected, absl::FunctionRef<Work(Buffer)> start,
                   SourceLocation where = SourceLocation::current()) {
  // One element more, to show a write past the end.
  const Storage storage(Floats(expected.size() + 1, -1));
  ok(start(storage.range(0, std::ssize(expected))), where);
  Floats output = storage.read().values;
  expect(output.back() == -1, "no write past the end", where);
  output.pop_back();
  expect(output == expected, "the right output", where);
}

TEST_CASE("Buffer calls fill the output and leave the input alone", "[ranks3]") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int rank = world.rank();
    const Storage mine(all[rank].values);
    const ConstBuffer in = mine.whole;
    const ConstBuffer root_in = rank == kRoot ? in : ConstBuffer();
    const auto on_root = [&](const Array& array) {
      return rank == kRoot ? array.values : Floats();
    };
    const Array total = sum(all);
    const Array whole = join(all, 0);
    expect_output(total.values, [&](Buffer out) { return world.all_reduce(in, out, kSum); });
    expect_output(on_root(total), [&](Buffer out) { return world.reduce(in, out, kSum, kRoot); });
    expect_output(part_of(total, rank),
                  [&](Buffer out) { return world.reduce_scatter(in, out, kSum); });
    expect_output(whole.values, [&](Buffer out) { return world.all_gather(in, out); });
    expect_output(on_root(whole), [&](Buffer out) { return world.gather(in, out, kRoot); });
    expect_output(part_of(all[kRoot], rank),
                  [&](Buffer out) { return world.scatter(root_in, out, kRoot); });
    expect_output(all[kRoot].values,
                  [&](Buffer out) { return world.broadcast(root_in, out, kRoot); });
    std::vector<Array> arrivals(kRanks);
    for (int peer = 0; peer < kRanks; ++peer) arrivals[peer] = chunk(all[peer], 0, rank, kRanks);
    expect_output(join(arrivals, 0).values, [&](Buffer out) { return world.all_to_all(in, out); });
    ok(world.barrier());
    EXPECT(mine.read().values == all[rank].values);
  });
}

TEST_CASE("Buffer calls work in place", "[ranks3]") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int rank = world.rank();
    const Array total = sum(all);
    Storage x(all[rank].values);
    ok(world.all_reduce(x.whole, x.whole, kSum));
    EXPECT(x.read().values == total.values);

    x = Storage(all[rank].values);
    ok(world.reduce(x.whole, x.whole, kSum, kRoot));
    EXPECT(x.read().values == (rank == kRoot ? total : all[rank]).values);

    x = Storage(all[rank].values);
    ok(world.broadcast(x.whole, x.whole, kRoot));
    EXPECT(x.read().values == all[kRoot].values);

    x = Storage(all[rank].values);
    ok(world.reduce_scatter(x.whole, x.part(rank), kSum));
    EXPECT(part_of(x.read(), rank) == part_of(total, rank));
    ok(world.gather(x.part(rank), x.whole, kRoot));
    if (rank == kRoot) EXPECT(x.read().values == total.values);
    ok(world.all_gather(x.part(rank), x.whole));
    EXPECT(x.read().values == total.values);

    x = Storage(all[rank].values);
    ok(world.scatter(x.whole, x.part(rank), kRoot));
    EXPECT(part_of(x.read(), rank) == part_of(all[kRoot], rank));
  });
}

TEST_CASE("Buffers go between peers, and through an uneven all_to_all", "[ranks3]") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int next = (world.rank() + 1) % kRanks;
    const int previous = (world.rank() + kRanks - 1) % kRanks;
    const Storage mine(all[world.rank()].values);
    const ConstBuffer in = mine.whole;
    // Only one rank sends first, since a GPU's recv cannot overtake its send.
    if (world.rank() == 0) ok(world.send(in, next));
    expect_output(all[previous].values, [&](Buffer out) { return world.recv(out, previous); });
    if (world.rank() != 0) ok(world.send(in, next));
    expect_output(all[next].values,
                  [&](Buffer out) { return world.exchange({{in, previous}}, {{out, next}}); });

    BufferAllToAllOptions all_to_next = {.input_counts = Shape(kRanks),
                                         .output_counts = Shape(kRanks)};
    all_to_next.input_counts[next] = all_to_next.output_counts[previous] = in.count;
    expect_output(all[previous].values,
                  [&](Buffer out) { return world.all_to_all(in, out, all_to_next); });
  });
}

TEST_CASE("Buffer calls that are queued together all finish", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    std::vector<Storage> buffers;
    std::vector<Work> works(50);
    const auto inputs = [](int step) { return patterns(2, {step * step * 40}, step); };
    for (int step = 0; step < 50; ++step) {
      const Buffer buffer = buffers.emplace_back(inputs(step)[world.rank()].values).whole;
      works[step] = world.all_reduce(buffer, buffer, kSum);
    }
    wait_until([&] { return std::ranges::all_of(works, &Work::ready); });
    for (int step = 0; step < 50; ++step)
      EXPECT(buffers[step].read().values == sum(inputs(step)).values);
  });
}

TEST_CASE("Buffers that do not fit the call are refused", "[ranks3]") {
  on_ranks(kRanks, [](const ProcessGroup& world) {
    const Storage six(Floats(6));
    const Storage seven(Floats(7));
    const Storage other_six(Floats(6));
    const Buffer x = six.whole;
    const Buffer ints = {other_six.whole.data, 6, DType::kInt32, x.device};
    expect_error(world.all_reduce(x, seven.whole, kSum), kRefused, {"input of 6", "output of 7"});
    expect_error(world.all_reduce(x, ints, kSum), kRefused, {"float32", "int32"});
    expect_error(world.all_reduce(x, x, kBitXor), kRefused, {"bxor"});
    expect_error(world.all_reduce({nullptr, 6, x.dtype, x.device}, x, kSum), kRefused, {"null"});
    const Buffer negative = six.range(0, -6);
    expect_error(world.all_reduce(negative, negative, kSum), kRefused, {"-6 is not"});
    expect_error(world.all_reduce(seven.range(0, 6), seven.range(1, 6), kSum), kRefused,
                 {"overlap"});
    expect_error(world.all_gather(six.part((world.rank() + 1) % kRanks), x), kRefused, {"overlap"});
    expect_error(world.all_gather(x, seven.whole), kRefused, {"output of 7"});
    expect_error(world.reduce_scatter(seven.whole, six.part(0), kSum), kRefused, {"input of 7"});
    expect_error(world.broadcast(x, x, kRanks), kRefused, {"root"});
    expect_error(world.all_to_all(x, x), kRefused, {"overlap"});
    expect_error(world.all_to_all(x, other_six.whole, {.input_counts = {2, 2, 2}}), kRefused,
                 {"counts"});
    expect_usable(world);
  });
}

TEST_CASE("Ranks whose buffers differ in length are told both lengths", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const Floats ones(world.rank() == 0 ? 100 : 200, 1);
    const Storage x(ones);
    expect_error(world.all_reduce(x.whole, x.whole, kSum), kDisagreed,
                 {"[100]", "[200]", "buffer_calls_test.cc:"});
    EXPECT(x.read().values == ones);
  });
}

TEST_CASE("List forms move pieces of any lengths, in any places", "[ranks3]") {
  const int64_t unit = GENERATE(1, 1500, 70001);
  const bool equal = GENERATE(true, false);
  CAPTURE(unit, equal);
  // What `from` has for `to`. One piece is empty, unless all are equal.
  const auto piece = [=](int from, int to) {
    return pattern({equal ? unit : unit * to}, 10 * from + to).values;
  };
  on_ranks(kRanks, [&](const ProcessGroup& world) {
    const int rank = world.rank();
    std::vector<Storage> storages;
    const auto list = [&](absl::FunctionRef<Floats(int)> values) {
      std::vector<Buffer> buffers;
      buffers.reserve(kRanks);
      for (int peer = 0; peer < kRanks; ++peer) {
        buffers.push_back(storages.emplace_back(values(peer)).whole);
      }
      return buffers;
    };
    const auto expect_list = [&](absl::FunctionRef<Floats(int)> values,
                                 absl::FunctionRef<Work(const std::vector<Buffer>&)> start) {
      ok(start(list([&](int peer) { return Floats(values(peer).size(), -1); })));
      for (int peer = 0; peer < kRanks; ++peer) {
        EXPECT(storages[storages.size() - kRanks + peer].read().values == values(peer));
      }
    };
    const std::vector<Buffer> inputs = list([&](int peer) { return piece(rank, peer); });
    const auto diagonal = [&](int peer) { return piece(peer, peer); };
    expect_list(diagonal,
                [&](const auto& outputs) { return world.all_gather(inputs[rank], outputs); });
    expect_list([&](int peer) { return rank == kRoot ? diagonal(peer) : Floats(); },
                [&](const auto& outputs) { return world.gather(inputs[rank], outputs, kRoot); });
    expect_list([&](int peer) { return piece(peer, rank); },
                [&](const auto& outputs) { return world.all_to_all(inputs, outputs); });
    expect_output(piece(kRoot, rank), [&](Buffer output) {
      return world.scatter(rank == kRoot ? inputs : std::vector<Buffer>(), output, kRoot);
    });
    std::vector<Array> terms(kRanks, {{inputs[rank].count}, {}});
    for (int peer = 0; peer < kRanks; ++peer) terms[peer].values = piece(peer, rank);
    expect_output(sum(terms).values,
                  [&](Buffer output) { return world.reduce_scatter(inputs, output, kSum); });
    Floats doubled = sum(terms).values;
    for (float& value : doubled) value *= 2;
    expect_output(doubled, [&](Buffer output) {
      return world.reduce_scatter(inputs, output, kSum, {.premultiplier = 2});
    });

    ok(world.reduce_scatter(inputs, inputs[rank], kSum));
    EXPECT(storages[rank].read().values == sum(terms).values);
    const Floats own = storages[rank].read().values;
    ok(world.all_gather(inputs[rank], inputs));
    EXPECT(storages[rank].read().values == own);
    const int next = (rank + 1) % kRanks;
    for (int peer = 0; peer < kRanks; ++peer)
      terms[peer] = {{inputs[next].count}, piece(peer, next)};
    EXPECT(storages[next].read().values == sum(terms).values);
  });
}

TEST_CASE("split_buffer cuts a buffer for the uneven form of a call", "[ranks3]") {
  on_ranks(kRanks, [](const ProcessGroup& world) {
    const Storage mine(Floats(world.rank(), static_cast<float>(world.rank())));
    expect_output({1, 2, 2}, [&](Buffer output) {
      expect_error(split_buffer(output, {1, 1}), kRefused, {"add up to 2", "has 3"});
      expect_error(split_buffer(output, {4, -1}), kRefused, {"-1"});
      return world.all_gather(mine.whole, ok(split_buffer(output, {0, 1, 2})));
    });
  });
}

TEST_CASE("A list that does not fit is refused", "[ranks3]") {
  on_ranks(kRanks, [](const ProcessGroup& world) {
    const Storage storage(Floats(12));
    const Buffer input = storage.range(9, 2);
    const std::vector good{storage.range(0, 2), storage.range(2, 2), storage.range(4, 2)};
    const auto with_last = [&](Buffer last) {
      return world.all_gather(input, std::vector{good[0], good[1], last});
    };
    expect_error(world.all_gather(input, std::vector{good[0]}), kRefused, {"1 outputs"});
    expect_error(world.all_gather(storage.range(9, 1), good), kRefused, {"own piece"});
    expect_error(with_last(storage.range(3, 2)), kRefused, {"two outputs overlap"});
    expect_error(with_last(storage.range(8, 2)), kRefused, {"input and the output overlap"});
    expect_error(with_last({good[2].data, 2, DType::kInt32, test_device()}), kRefused,
                 {"output for rank 2 is int32"});
    expect_error(world.all_to_all(good, good), kRefused, {"overlap"});
    expect_usable(world);
  });
}

TEST_CASE("Lists whose lengths differ between ranks fail the group", "[ranks3]") {
  const bool rooted = GENERATE(false, true);
  on_failing_ranks(kRanks, [=](const ProcessGroup& world) {
    const Storage storage(Floats(12));
    const int64_t last = world.rank() == 2 ? 3 : 2;
    const std::vector outputs{storage.range(0, 2), storage.range(2, 2), storage.range(4, last)};
    const Buffer input = storage.range(9, last);
    expect_error(rooted ? world.gather(input, outputs, kRoot) : world.all_gather(input, outputs),
                 kDisagreed,
                 {rooted ? "rank 2 sends 3 elements, but rank 1 expects 2" : "[2, 2, 3]"});
  });
}

}  // namespace
}  // namespace funcol::test
