// What each functional collective gives, for every kind of input.
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "counting_allocator.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/every_collective.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using Floats = std::vector<float>;

// From one cache line to 2 MiB, to meet each of a backend's algorithms.
constexpr int64_t kElementCounts[] = {1, 200, 5000, 70000, 1 << 19};

void check_every_size(int ranks, const std::function<Tensor(const Array&, int rank)>& make_input,
                      const ThreadRanksOptions& options = {}) {
  CAPTURE(ranks);
  const auto body = [&](const ProcessGroup& world) {
    for (const int64_t count : kElementCounts) {
      const std::vector<Array> all = patterns(ranks, divisible_shape(count, ranks));
      check_every_collective({world, all, make_input(all[world.rank()], world.rank())});
    }
  };
  on_ranks(ranks, body, options);
}

// Those of `sizes` that there are devices for.
auto worlds_of(std::initializer_list<int> sizes) {
  return Catch::Generators::filter(&has_room_for, Catch::Generators::values(sizes));
}

Tensor owned_on_even_ranks(const Array& array, int rank) {
  return rank % 2 == 0 ? owned(array) : borrowed(array);
}

TEST_CASE("Every collective is right on owned inputs", "[ranks1]") {
  check_every_size(GENERATE(worlds_of({1, 2, 3})),
                   [](const Array& array, int) { return owned(array); });
}

TEST_CASE("Every collective is right on borrowed inputs", "[ranks1]") {
  check_every_size(GENERATE(worlds_of({1, 2, 3})),
                   [](const Array& array, int) { return borrowed(array); });
}

TEST_CASE("Every collective is right when only some ranks borrow", "[ranks2]") {
  check_every_size(GENERATE(worlds_of({2, 4})), owned_on_even_ranks);
}

TEST_CASE("Every collective is right with a framework's allocator, and returns its memory",
          "[ranks1]") {
  const auto allocator = std::make_shared<CountingAllocator>();
  check_every_size(GENERATE(worlds_of({1, 3})), owned_on_even_ranks, {.allocator = allocator});
  CHECK(allocator->all_returned());
}

TEST_CASE("A column of a matrix is broadcast and reduced by its strides", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    Array matrix{{3, 4}, Floats(12)};
    std::iota(matrix.values.begin(), matrix.values.end(), 100.0F * world.rank());
    const Tensor x = owned(matrix);
    const Tensor column = ok(x.select(1, 1));
    EXPECT(values_of<float>(ok(broadcast(column, 0, world))) == Floats{1, 5, 9});
    EXPECT(values_of<float>(ok(all_reduce(column, kSum, world))) == Floats{102, 110, 118});
    expect_tensor(x, matrix);
  });
}

TEST_CASE("Every collective takes transposed, expanded, stepped and reversed views", "[ranks2]") {
  const int64_t side = GENERATE(4, 202);
  on_ranks(2, [side](const ProcessGroup& world) {
    const std::vector<Array> bases = patterns(2, {side, 2 * side});
    const auto check_view = [&](const Tensor& view, const Shape& strides, int64_t offset) {
      const Shape shape = shape_of(view.shape());
      const std::vector<Array> all = {as_strided(bases[0], shape, strides, offset),
                                      as_strided(bases[1], shape, strides, offset)};
      check_every_collective({world, all, view});
    };
    const Array& mine = bases[world.rank()];
    for (const Tensor& base : {owned(mine), borrowed(mine)}) {
      check_view(ok(base.transpose(0, 1)), {1, 2 * side}, 0);
      check_view(ok(ok(base.select(0, 1)).expand({side, -1})), {0, 1}, 2 * side);
      check_view(ok(ok(base.narrow(1, 3, 1)).expand({-1, side})), {2 * side, 0}, 3);
      check_view(ok(base.slice(1, 1, 2 * side, 2)), {2 * side, 2}, 1);
      expect_tensor(base, mine);
    }
    const Shape backwards = {-2 * side, -1};
    const Tensor lender = owned(mine);
    const int64_t last = lender.numel() - 1;
    check_view(
        ok(Tensor::from_blob(static_cast<const float*>(lender.data()) + last, mine.shape,
                             DType::kFloat32, {.strides = backwards, .device = test_device()})),
        backwards, last);
  });
}

TEST_CASE("Every collective takes empty tensors, and the next call works", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const Tensor gathered = ok(all_gather_tensor(owned(pattern({1, 0, 2}, 0)), 0, world));
    EXPECT(shape_of(gathered.shape()) == Shape{4, 0, 2});
    for (const Shape& shape : {Shape{0, 4}, Shape{4, 0}, Shape{0, 0}}) {
      const std::vector<Array> all = patterns(4, shape);
      check_every_collective({world, all, owned_on_even_ranks(all[0], world.rank())});
      expect_usable(world);
    }
  });
}

TEST_CASE("A 0-d tensor is reduced and broadcast as it is, and gathered as shape [1]", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const Tensor x = owned({{}, {1.0F + world.rank()}});
    expect_tensor(ok(all_reduce(x, kSum, world)), {{}, {6}});
    expect_tensor(ok(broadcast(x, 1, world)), {{}, {2}});
    expect_tensor(ok(permute_tensor(x, {2, 1, 0}, world)), {{}, {3.0F - world.rank()}});
    expect_tensor(ok(all_gather_tensor(x, 0, world)), {{3}, {1, 2, 3}});
  });
}

TEST_CASE("Gathers and scatters work along a middle dim", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(3, {2, 6, 5});
    const Tensor x = owned(all[world.rank()]);
    expect_tensor(ok(all_gather_tensor(x, 1, world)), join(all, 1));
    expect_tensor(ok(reduce_scatter_tensor(x, kSum, 1, world)),
                  chunk(sum(all), 1, world.rank(), 3));
    expect_tensor(ok(scatter(x, -2, 0, world)), chunk(all[0], 1, world.rank(), 3));
  });
}

TEST_CASE("Off the root a meta tensor will do, and a scattered list may be ragged", "[ranks3]") {
  const int64_t width = GENERATE(2, 40000);
  on_ranks(3, [width](const ProcessGroup& world) {
    const auto on_root = [&](const Array& array) {
      return world.rank() == 1 ? owned(array) : meta(array.shape);
    };
    const Array whole = pattern({3, width}, 0);
    expect_tensor(ok(broadcast(on_root(whole), 1, world)), whole);
    expect_tensor(ok(scatter(on_root(whole), 0, 1, world)), chunk(whole, 0, world.rank(), 3));
    const std::vector<Array> list = {pattern({width, 2}, 1), pattern({}, 2), pattern({0, 3}, 3)};
    expect_tensor(ok(scatter({on_root(list[0]), on_root(list[1]), on_root(list[2])}, 1, world)),
                  list[world.rank()]);
  });
}

TEST_CASE("Uneven gathers find the sizes themselves, or take them as given", "[ranks3]") {
  const int64_t unit = GENERATE(1, 30000);
  const int dim = GENERATE(0, 1);
  on_ranks(3, [=](const ProcessGroup& world) {
    const Shape sizes = {2 * unit, 0, unit};
    std::vector<Array> all(3);
    for (int rank = 0; rank < 3; ++rank) {
      all[rank] = pattern(dim == 0 ? Shape{sizes[rank], 3} : Shape{3, sizes[rank]}, rank);
    }
    const Inputs in{world, all, owned_on_even_ranks(all[world.rank()], world.rank() / 2)};
    const Array whole = join(all, dim);
    expect_tensor(ok(all_gather_tensor(in.x, dim, world, {.uneven = true})), whole);
    expect_tensor(ok(all_gather_tensor(in.x, dim, world, {.sizes = sizes})), whole);
    in.expect_on_root(ok(gather(in.x, dim, in.root, world, {.uneven = true})), whole);
    in.expect_on_root(ok(gather(in.x, dim, in.root, world, {.sizes = sizes})), whole);
  });
}

TEST_CASE("Uneven all-to-alls find the sizes themselves, or take them as given", "[ranks3]") {
  const int64_t width = GENERATE(2, 30000);
  on_ranks(3, [width](const ProcessGroup& world) {
    const auto piece = [&](int from, int to) {
      return pattern({(from + 2 * to) % 4, width}, 3 * from + to);
    };
    std::vector<Array> sent;
    std::vector<Array> received;
    AllToAllOptions known_shapes;
    AllToAllSingleOptions known_splits;
    for (int peer = 0; peer < 3; ++peer) {
      sent.push_back(piece(world.rank(), peer));
      received.push_back(piece(peer, world.rank()));
      known_shapes.output_shapes.push_back(received.back().shape);
      known_splits.input_splits.push_back(sent.back().shape[0]);
      known_splits.output_splits.push_back(received.back().shape[0]);
    }
    const std::vector<Tensor> list = {owned(sent[0]), borrowed(sent[1]), owned(sent[2])};
    expect_tensors(ok(all_to_all(list, world)), received);
    expect_tensors(ok(all_to_all(list, world, known_shapes)), received);

    const Tensor x = owned_on_even_ranks(join(sent, 0), world.rank());
    expect_tensor(ok(all_to_all_single(x, world, known_splits)), join(received, 0));
    expect_tensor(ok(all_to_all_single(x, world, {.input_splits = known_splits.input_splits})),
                  join(received, 0));
  });
}

TEST_CASE("Lengths that do not fit are refused in the words of the call's own options",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = owned(pattern({5, 3}, 0));
    expect_error(reduce_scatter_tensor(x, kSum, -1, world, {.sizes = {1, 1}}), kRefused,
                 {"sizes add up to 2, but dim 1 of float32[5, 3]", " has 3"});
    expect_error(scatter(x, 0, 0, world, {.sizes = {5}}), kRefused, {": sizes has 1 entries"});
    expect_error(gather(x, 0, 0, world, {.sizes = {4, 4}}), kRefused,
                 {"sizes gives this rank a length of 4, but it has 5"});
    expect_error(all_to_all_single(x, world, {.input_splits = {1, 2}}), kRefused,
                 {"input_splits add up to 3, but there are 5 rows"});
    expect_error(all_to_all_single(x, world, {.output_splits = {1, 2}}), kRefused,
                 {"5 rows do not divide among 2 ranks"});
    expect_error(all_to_all_single(x, world, {.input_splits = {2, 3}, .output_splits = {1}}),
                 kRefused, {"output_splits has 1 entries"});
    expect_error(all_to_all({x, x}, world, {.output_shapes = {{5, 3}}}), kRefused,
                 {"output_shapes has 1 entries for a group of 2"});
    expect_error(scatter({x, x}, 0, world, {.sizes = {2, 3}}), kRefused, {"its own sizes"});
    expect_usable(world);
  });
}

TEST_CASE("The tensors of an all_to_all may differ in their number of dims", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Array sent[2][2] = {{pattern({}, 0), pattern({2, 1, 3}, 1)},
                              {pattern({5}, 2), pattern({0, 2}, 3)}};
    const int rank = world.rank();
    expect_tensors(ok(all_to_all({owned(sent[rank][0]), owned(sent[rank][1])}, world)),
                   {sent[0][rank], sent[1][rank]});
  });
}

TEST_CASE("A coalesced call takes mixed dtypes, empty tensors and another call's results",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Array> floats = patterns(2, {2, 3});
    const auto rank = static_cast<int8_t>(world.rank());
    const Future<std::vector<Tensor>> gathered = all_gather_tensor_coalesced(
        {tensor_of<int8_t>({rank, 5, 7}), owned(floats[rank]), tensor_of<double>({}),
         tensor_of<int64_t>({int64_t{rank} << 40})},
        0, world);
    const std::vector<Tensor> results = ok(all_reduce_coalesced(gathered, kSum, world));
    EXPECT(results.size() == 4);
    EXPECT(values_of<int8_t>(results[0]) == std::vector<int8_t>{0, 10, 14, 2, 10, 14});
    expect_tensor(results[1], sum({join(floats, 0), join(floats, 0)}));
    EXPECT(values_of<double>(results[2]).empty());
    EXPECT(values_of<int64_t>(results[3]) == std::vector<int64_t>{0, int64_t{1} << 41});
  });
}

}  // namespace
}  // namespace funcol::test
