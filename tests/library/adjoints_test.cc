// Each adjoint satisfies <f(x), y> = <x, adjoint(y)>, summed over the ranks.
#include <numeric>
#include <vector>

#include "sharded.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using TensorList = std::vector<Tensor>;

// Multiples of 12, so that averages over up to four ranks are exact.
Array divisible(const Shape& shape, int seed) {
  Array array = pattern(shape, seed);
  for (float& value : array.values) value *= 12;
  return array;
}

TensorList listed(const Tensor& tensor) { return {tensor}; }
TensorList listed(const TensorList& tensors) { return tensors; }

// A meta tensor counts as zeros.
double dot(const TensorList& left, const TensorList& right) {
  EXPECT(left.size() == right.size());
  double total = 0;
  for (size_t index = 0; index < left.size(); ++index) {
    EXPECT(left[index].shape() == right[index].shape());
    if (left[index].is_meta() || right[index].is_meta()) continue;
    const std::vector<float> a = values_of<float>(left[index]);
    const std::vector<float> b = values_of<float>(right[index]);
    total = std::inner_product(a.begin(), a.end(), b.begin(), total, std::plus(),
                               [](double first, double second) { return first * second; });
  }
  return total;
}

// `forward` and `adjoint` take lists.
template <class Forward, class Adjoint>
void expect_adjoint(const ProcessGroup& world, const std::vector<Shape>& shapes, Forward forward,
                    Adjoint adjoint, SourceLocation where = SourceLocation::current()) {
  int seed = 10 * world.rank();
  TensorList x;
  for (const Shape& shape : shapes) x.push_back(owned(divisible(shape, ++seed)));
  const TensorList result = listed(ok(forward(x), where));
  TensorList y;
  for (const Tensor& tensor : result) {
    y.push_back(tensor.is_meta() ? tensor : owned(divisible(shape_of(tensor.shape()), ++seed)));
  }
  const Tensor sides = tensor_of<double>({dot(result, y), dot(x, listed(ok(adjoint(y), where)))});
  const std::vector<double> totals = values_of<double>(ok(all_reduce(sides, kSum, world)));
  expect(totals[0] == totals[1] && totals[0] > 0, "the inner products to be equal", where);
}

#define EXPECT_ADJOINT(shape, call, ...)                                            \
  expect_adjoint(                                                                   \
      world, {shape}, [&](const TensorList& x) { return call(x[0], __VA_ARGS__); }, \
      [&](const TensorList& y) { return call##_adjoint(y[0], __VA_ARGS__); })

#define EXPECT_LIST_ADJOINT(shapes, call, ...)                                  \
  expect_adjoint(                                                               \
      world, shapes, [&](const TensorList& x) { return call(x, __VA_ARGS__); }, \
      [&](const TensorList& y) { return call##_adjoint(y, __VA_ARGS__); })

TEST_CASE("Every collective has its adjoint", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const Shape shape{6, 9};
    const std::vector<Shape> shapes{{3, 6}, {6, 3}};
    for (const ReduceOp op : {kSum, kAvg}) {
      EXPECT_ADJOINT(shape, all_reduce, op, world);
      EXPECT_ADJOINT(shape, reduce_scatter_tensor, op, 1, world);
      EXPECT_ADJOINT(shape, reduce_scatter_tensor, op, 1, world, {.sizes = {4, 0, 5}});
      EXPECT_ADJOINT(shape, reduce, op, 2, world);
      EXPECT_LIST_ADJOINT(shapes, all_reduce_coalesced, op, world);
      EXPECT_LIST_ADJOINT(shapes, reduce_scatter_tensor_coalesced, op, -1, world);
    }
    EXPECT_ADJOINT(shape, all_gather_tensor, -1, world);
    EXPECT_ADJOINT(shape, all_to_all_single, world);
    EXPECT_ADJOINT(shape, scatter, 1, 2, world);
    EXPECT_ADJOINT(shape, scatter, 0, 1, world, {.sizes = {1, 5, 0}});
    EXPECT_ADJOINT(shape, broadcast, 1, world);
    EXPECT_ADJOINT(shape, gather, 1, 2, world);
    EXPECT_ADJOINT(shape, permute_tensor, {1, 2, 0}, world);
    EXPECT_LIST_ADJOINT(shapes, all_gather_tensor_coalesced, 1, world);

    const int64_t rank = world.rank();
    const Shape uneven{2, 2 * rank};
    EXPECT_ADJOINT(uneven, all_gather_tensor, 1, world, {.sizes = {0, 2, 4}});
    EXPECT_ADJOINT(uneven, gather, 1, 0, world, {.sizes = {0, 2, 4}});
    EXPECT_ADJOINT(shape, all_to_all_single, world,
                   {.input_splits = {1, 2, 3}, .output_splits = Shape(3, rank + 1)});
    const std::vector<Shape> ragged{{rank + 1}, {2, rank}, {}};
    EXPECT_LIST_ADJOINT(ragged, all_to_all, world);
    const std::vector<Shape> growing{{1}, {2}, {3}};
    EXPECT_LIST_ADJOINT(growing, all_to_all, world,
                        {.output_shapes = std::vector(3, Shape{rank + 1})});
    const std::vector<Shape> pieces{{2}, {0, 3}, {4, 5}};
    expect_adjoint(
        world, pieces, [&](const TensorList& x) { return scatter(x, 1, world); },
        [&](const TensorList& y) { return scatter_adjoint(y[0], pieces, 1, world); });
  });
}

TEST_CASE("An adjoint that does not exist is refused, and the group goes on", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor y = owned(pattern({4}, 1));
    expect_error(all_reduce_adjoint(y, kMax, world), kRefused, {"max is not linear"});
    expect_error(reduce_adjoint(y, kProduct, 0, world), kRefused, {"reduce_adjoint at"});
    expect_error(all_to_all_single_adjoint(y, world, {.input_splits = {1, 3}}), kRefused,
                 {"output_splits"});
    expect_error(permute_tensor_adjoint(y, {1, 1}, world), kRefused, {"[1, 1]"});
    expect_error(all_gather_tensor_adjoint(y, 0, world, {.sizes = {1, 1}}), kRefused,
                 {"add up to 2"});
    expect_usable(world);
  });
}

TEST_CASE("redistribute has its adjoint, on the global tensors", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const std::vector<PlacementList> layouts{{Shard(0), Partial()},
                                             {Partial(), Partial()},
                                             {Replicate(), Shard(1)},
                                             {StridedShard(0, 2), Shard(0)}};
    for (const PlacementList& from : layouts) {
      for (const PlacementList& to : layouts) {
        const DTensor x = sharded(divisible({5, 3}, 1), mesh, from);
        const DTensor y = sharded(divisible({5, 3}, 2), mesh, to);
        const DTensor back = ok(redistribute_adjoint(y, from));
        for (int dim = 0; dim < 2; ++dim) {
          const bool replicated = from[dim].is_partial() && !to[dim].is_partial();
          EXPECT(back.placements()[dim] == (replicated ? Placement() : from[dim]));
        }
        const TensorList forward{ok(full_tensor(redistribute(x, to))), ok(full_tensor(y))};
        const TensorList backward{ok(full_tensor(x)), ok(full_tensor(back))};
        EXPECT(dot({forward[0]}, {forward[1]}) == dot({backward[0]}, {backward[1]}));
      }
    }
  });
}

}  // namespace
}  // namespace funcol::test
