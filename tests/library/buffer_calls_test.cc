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

Buffer part_of(Floats& values, int index) {
  const int64_t count = std::ssize(values) / kRanks;
  return {values.data() + index * count, count, DType::kFloat32};
}

Floats part_of(const Array& array, int index) { return chunk(array, 0, index, kRanks).values; }

// Calls `start` with a buffer of the size of `expected`, which it must fill.
void expect_output(const Floats& expected, absl::FunctionRef<Work(Buffer)> start,
                   SourceLocation where = SourceLocation::current()) {
  // One element more, to show a write past the end.
  Floats output(expected.size() + 1, -1);
  ok(start({output.data(), std::ssize(expected), DType::kFloat32}), where);
  expect(output.back() == -1, "no write past the end", where);
  output.pop_back();
  expect(output == expected, "the right output", where);
}

TEST_CASE("Buffer calls fill the output and leave the input alone") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int rank = world.rank();
    const Floats mine = all[rank].values;
    const ConstBuffer in = as_buffer(mine);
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
    EXPECT(mine == all[rank].values);
  });
}

TEST_CASE("Buffer calls work in place") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int rank = world.rank();
    const Array total = sum(all);
    Array x = all[rank];
    ok(world.all_reduce(as_buffer(x.values), as_buffer(x.values), kSum));
    EXPECT(x.values == total.values);

    x = all[rank];
    ok(world.reduce(as_buffer(x.values), as_buffer(x.values), kSum, kRoot));
    EXPECT(x.values == (rank == kRoot ? total : all[rank]).values);

    x = all[rank];
    ok(world.broadcast(as_buffer(x.values), as_buffer(x.values), kRoot));
    EXPECT(x.values == all[kRoot].values);

    x = all[rank];
    ok(world.reduce_scatter(as_buffer(x.values), part_of(x.values, rank), kSum));
    EXPECT(part_of(x, rank) == part_of(total, rank));
    ok(world.gather(part_of(x.values, rank), as_buffer(x.values), kRoot));
    if (rank == kRoot) EXPECT(x.values == total.values);
    ok(world.all_gather(part_of(x.values, rank), as_buffer(x.values)));
    EXPECT(x.values == total.values);

    x = all[rank];
    ok(world.scatter(as_buffer(x.values), part_of(x.values, rank), kRoot));
    EXPECT(part_of(x, rank) == part_of(all[kRoot], rank));
  });
}

TEST_CASE("Buffers go between peers, and through an uneven all_to_all") {
  on_buffers([](const ProcessGroup& world, const std::vector<Array>& all) {
    const int next = (world.rank() + 1) % kRanks;
    const int previous = (world.rank() + kRanks - 1) % kRanks;
    const ConstBuffer in = as_buffer(all[world.rank()].values);
    const Work sent = world.send(in, next);
    expect_output(all[previous].values, [&](Buffer out) { return world.recv(out, previous); });
    ok(sent);
    expect_output(all[next].values,
                  [&](Buffer out) { return world.exchange({{in, previous}}, {{out, next}}); });

    BufferAllToAllOptions all_to_next = {.input_counts = Shape(kRanks),
                                         .output_counts = Shape(kRanks)};
    all_to_next.input_counts[next] = all_to_next.output_counts[previous] = in.count;
    expect_output(all[previous].values,
                  [&](Buffer out) { return world.all_to_all(in, out, all_to_next); });
  });
}

TEST_CASE("Buffer calls that are queued together all finish") {
  on_ranks(2, [](const ProcessGroup& world) {
    std::vector<Floats> buffers(50);
    std::vector<Work> works(50);
    const auto inputs = [](int step) { return patterns(2, {step * step * 40}, step); };
    for (int step = 0; step < 50; ++step) {
      buffers[step] = inputs(step)[world.rank()].values;
      works[step] = world.all_reduce(as_buffer(buffers[step]), as_buffer(buffers[step]), kSum);
    }
    wait_until([&] { return std::ranges::all_of(works, &Work::ready); });
    for (int step = 0; step < 50; ++step) EXPECT(buffers[step] == sum(inputs(step)).values);
  });
}

TEST_CASE("Buffers that do not fit the call are refused") {
  on_ranks(kRanks, [](const ProcessGroup& world) {
    Floats six(6);
    Floats seven(7);
    Floats other_six(6);
    std::vector<int> ints(6);
    const Buffer x = as_buffer(six);
    expect_error(world.all_reduce(x, as_buffer(seven), kSum), kRefused,
                 {"input of 6", "output of 7"});
    expect_error(world.all_reduce(x, as_buffer(ints), kSum), kRefused, {"float32", "int32"});
    expect_error(world.all_reduce(x, x, kBitXor), kRefused, {"bxor"});
    expect_error(world.all_reduce({nullptr, 6, DType::kFloat32}, x, kSum), kRefused, {"null"});
    const Buffer negative = {six.data(), -6, DType::kFloat32};
    expect_error(world.all_reduce(negative, negative, kSum), kRefused, {"-6 is not"});
    expect_error(world.all_reduce({seven.data(), 6, DType::kFloat32},
                                  {seven.data() + 1, 6, DType::kFloat32}, kSum),
                 kRefused, {"overlap"});
    expect_error(world.all_gather(part_of(six, (world.rank() + 1) % kRanks), x), kRefused,
                 {"overlap"});
    expect_error(world.all_gather(x, as_buffer(seven)), kRefused, {"output of 7"});
    expect_error(world.reduce_scatter(as_buffer(seven), part_of(six, 0), kSum), kRefused,
                 {"input of 7"});
    expect_error(world.broadcast(x, x, kRanks), kRefused, {"root"});
    expect_error(world.all_to_all(x, x), kRefused, {"overlap"});
    expect_error(world.all_to_all(x, as_buffer(other_six), {.input_counts = {2, 2, 2}}), kRefused,
                 {"counts"});
    expect_usable(world);
  });
}

TEST_CASE("Ranks whose buffers differ in length are told both lengths") {
  on_ranks(2, [](const ProcessGroup& world) {
    Floats x(world.rank() == 0 ? 100 : 200, 1);
    expect_error(world.all_reduce(as_buffer(x), as_buffer(x), kSum), kDisagreed,
                 {"[100]", "[200]", "buffer_calls_test.cc:"});
    EXPECT(std::ranges::count(x, 1.0F) == std::ssize(x));
  });
}

}  // namespace
}  // namespace funcol::test
