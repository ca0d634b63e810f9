// Products of DTensors.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "model.h"
#include "support/catch.h"
#include "support/random_placements.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum Problem::Form;
using PlacementList = std::vector<Placement>;

DTensor spread(const Array& array, const DeviceMesh& mesh, Placements placements,
               const std::shared_ptr<const Wrapper>& wrapper = nullptr) {
  return ok(distribute_tensor(owned(array).wrapped(wrapper), mesh, placements));
}

// Compares random layouts on a 2x2 mesh with the same product on one rank.
void compare_layouts(const std::vector<Problem>& problems,
                     const std::shared_ptr<const Wrapper>& wrapper, int trials) {
  on_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    std::mt19937 random(7);
    for (const Problem& problem : problems) {
      const Array gradient = (wrapper ? fractions : small_numbers)(result_shape(problem), 4);
      const Attempt<Tensor> alone = attempt(
          problem, owned(problem.input), owned(problem.weight).wrapped(wrapper),
          problem.bias ? std::optional(owned(*problem.bias)) : std::nullopt, owned(gradient));
      for (int trial = 0; trial < trials; ++trial) {
        const auto anyhow = [&](const Array& array) {
          return spread(array, mesh, random_placements(array.shape, mesh, random));
        };
        const DTensor x = anyhow(problem.input);
        const DTensor w = anyhow(problem.weight).wrapped(wrapper);
        const auto b = problem.bias ? std::optional(anyhow(*problem.bias)) : std::nullopt;
        const Attempt<DTensor> got = attempt(problem, x, w, b, anyhow(gradient));
        const auto check = [&](const std::optional<DTensor>& sharded,
                               const std::optional<Tensor>& expected) {
          // Only the order of a sum may differ; another rounding would show as 1e-2.
          expect(
              distance(ok(full_tensor(sharded.value())), expected.value()) <=
                  (wrapper ? float8_tolerance() : 0),
              to_string(x.layout()) + " times " + to_string(w.layout()) + " to match one rank's");
        };
        check(got.result, alone.result);
        check(got.gradients.input, alone.gradients.input);
        check(got.gradients.weight, alone.gradients.weight);
        if (b) check(got.gradients.bias, alone.gradients.bias);
      }
    }
  });
}

TEST_CASE("Any layouts give the product and gradients of one rank", "[ranks4]") {
  const auto numbers = small_numbers;
  compare_layouts({{kMm, numbers({5, 6}, 1), numbers({6, 3}, 2)},
                   {kMm, numbers({5, 1}, 1), numbers({1, 7}, 2), numbers({5, 1}, 3)},
                   {kMm, numbers({4, 3}, 1), numbers({3, 2}, 2), numbers({4, 2}, 3)},
                   {kLinear, numbers({3, 5, 4}, 1), numbers({6, 4}, 2), numbers({6}, 3)},
                   {kBatched, numbers({3, 5, 4}, 1), numbers({3, 4, 6}, 2)},
                   {kGrouped, numbers({9, 4}, 1), numbers({3, 4, 5}, 2), {}, {2, 2, 8}},
                   {kGrouped, numbers({8, 2}, 1), numbers({4, 2, 3}, 2), {}, {1, 4, 6, 8}}},
                  nullptr, on_gpus() ? 10 : 60);
}

TEST_CASE("Any layouts give the low-precision product of one rank, splits through blocks too",
          "[ranks4]") {
  compare_layouts(
      {{kMm, fractions({40, 96}, 1), fractions({96, 64}, 2), fractions({64}, 3)},
       {kLinear, fractions({2, 48, 64}, 1), fractions({32, 64}, 2)},
       {kLinear, fractions({3, 64, 32}, 1), fractions({32, 32}, 2)},
       {kLinear, fractions({5, 32}, 1), fractions({75, 32}, 2)},
       {kBatched, fractions({3, 40, 32}, 1), fractions({3, 32, 7}, 2)},
       {kGrouped, fractions({80, 32}, 1), fractions({4, 32, 32}, 2), {}, {5, 40, 40, 80}}},
      GENERATE(float8_wrapper(), mxfp8_wrapper()), on_gpus() ? 2 : 20);
}

// The bytes that this rank sends while `body` runs.
template <class Body>
int64_t bytes_sent_in(Body body) {
  const TraceScope scope;
  body();
  int64_t sent = 0;
  for (const GroupTotals& totals : scope.trace().totals()) sent += totals.bytes_sent;
  return sent;
}

TEST_CASE("Products keep chosen shards, and move no data for them", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 3}}));
    const auto check = [&](const Problem& problem, const Placement& input, const Placement& weight,
                           const Placement& result) {
      const Array gradient = small_numbers(result_shape(problem), 4);
      const DTensor x = spread(problem.input, mesh, {input});
      const DTensor w = spread(problem.weight, mesh, {weight});
      const DTensor g = spread(gradient, mesh, {result.is_partial() ? Placement() : result});
      std::optional<Attempt<DTensor>> got;
      EXPECT(bytes_sent_in([&] { got = attempt<DTensor>(problem, x, w, {}, g); }) == 0);
      EXPECT(got->result.placements()[0] == result);
      const Solution solution = solve(problem, gradient);
      expect_tensor(ok(full_tensor(got->result)), solution.result);
      expect_tensor(ok(full_tensor(*got->gradients.input)), solution.input);
      expect_tensor(ok(full_tensor(*got->gradients.weight)), solution.weight);
    };
    const auto numbers = small_numbers;
    const SectionShard qkv(0, {8, 8, 8}, 2);
    check({kLinear, numbers({5, 8}, 1), numbers({24, 8}, 2)}, Replicate(), qkv, qkv.with_dim(1));
    check({kMm, numbers({5, 8}, 1), numbers({8, 3}, 2)}, UnitShard(1, 2), UnitShard(0, 2),
          Partial());
    const SizedShard tokens(0, {7, 0, 2});
    check({kGrouped, numbers({9, 4}, 1), numbers({6, 4, 5}, 2), {}, {3, 7, 7, 7, 8, 9}}, tokens,
          Shard(0), tokens);
  });
}

TEST_CASE("A rank outside the mesh makes the same products, of empty pieces", "[ranks3]") {
  const auto wrapper = GENERATE(std::shared_ptr<const Wrapper>(), float8_wrapper());
  on_ranks(3, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}, {.ranks = {2, 0}}));
    const Problem problem{kLinear, small_numbers({2, 5, 4}, 1), small_numbers({6, 4}, 2),
                          small_numbers({6}, 3)};
    const DTensor weight = spread(problem.weight, mesh, {Shard(0)}, wrapper);
    const Attempt<DTensor> got = attempt<DTensor>(
        problem, spread(problem.input, mesh, {Shard(1)}),
        wrapper ? ok(quantize_float8(weight)) : weight, spread(*problem.bias, mesh, {Replicate()}),
        spread(small_numbers({2, 5, 6}, 4), mesh, {Shard(2)}));
    EXPECT(shape_of(got.result.shape()) == Shape{2, 5, 6} &&
           got.result.placements()[0] == Shard(2));
    for (const DTensor& made :
         {got.result, *got.gradients.input, *got.gradients.weight, *got.gradients.bias}) {
      EXPECT((made.to_local().numel() == 0) == (world.rank() == 1));
    }
  });
}

// `array` with `value` at the indices [from, to) of its first dim.
Array overwritten(Array array, int64_t from, int64_t to, float value) {
  const int64_t each = std::ssize(array.values) / array.shape[0];
  std::fill(array.values.begin() + from * each, array.values.begin() + to * each, value);
  return array;
}

TEST_CASE("Rows of no expert, and experts with no rows, affect nothing", "[ranks4]") {
  const auto wrapper = GENERATE(std::shared_ptr<const Wrapper>(), float8_wrapper(),
                                float8_wrapper({.weight_only = true}), mxfp8_wrapper());
  on_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    // Experts 1 and 3 are idle, and rows from 7 on belong to none.
    const auto problem_with = [](float unused) {
      const Array weight = overwritten(fractions({4, 32, 32}, 2), 1, 2, unused);
      return Problem{kGrouped,
                     overwritten(fractions({12, 32}, 1), 7, 12, unused),
                     overwritten(weight, 3, 4, unused),
                     {},
                     {3, 3, 7, 7}};
    };
    const auto gradient_with = [](float unused) {
      return overwritten(fractions({12, 32}, 3), 7, 12, unused);
    };
    const auto on_one_rank = [&](float unused) {
      const Problem problem = problem_with(unused);
      return attempt<Tensor>(problem, owned(problem.input), owned(problem.weight).wrapped(wrapper),
                             {}, owned(gradient_with(unused)));
    };
    const Attempt<Tensor> clean = on_one_rank(0);
    const auto expect_clean = [&](const Tensor& result, const Tensor& input, const Tensor& weight,
                                  double bound) {
      EXPECT(distance(result, clean.result) <= bound);
      EXPECT(distance(input, *clean.gradients.input) <= bound);
      EXPECT(distance(weight, *clean.gradients.weight) <= bound);
    };
    std::mt19937 random(5);
    for (const float unused : {3e30F, -INFINITY, NAN}) {
      const Attempt<Tensor> alone = on_one_rank(unused);
      expect_clean(alone.result, *alone.gradients.input, *alone.gradients.weight, 0);
      const Problem problem = problem_with(unused);
      for (int trial = 0; trial < (on_gpus() ? 2 : 15); ++trial) {
        const auto anyhow = [&](const Array& array) {
          return spread(array, mesh, random_placements(array.shape, mesh, random));
        };
        const DTensor x = anyhow(problem.input);
        const DTensor w = anyhow(problem.weight).wrapped(wrapper);
        const auto got = attempt<DTensor>(problem, x, w, {}, anyhow(gradient_with(unused)));
        const Tensor result = ok(full_tensor(got.result));
        const Tensor input = ok(full_tensor(*got.gradients.input));
        expect_clean(result, input, ok(full_tensor(*got.gradients.weight)), 1e-5);
      }
    }
  });
}

TEST_CASE("A bias comes through a Partial product exactly", "[ranks3]") {
  const DType dtype = GENERATE(DType::kFloat16, DType::kBFloat16, DType::kFloat32);
  on_ranks(3, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 3}}, {.ranks = {1, 2, 0}}));
    const auto on = [&](const Array& array, const Placement& placement) {
      return ok(distribute_tensor(owned(array).to(dtype), mesh, {placement}));
    };
    const auto floats_of = [](const absl::StatusOr<DTensor>& tensor) {
      return values_of<float>(ok(ok(full_tensor(tensor)).to(DType::kFloat32)));
    };
    // A third of the first value is 0 in float16.
    const Array values = overwritten(fractions({50}, 1), 0, 1, 0x1p-24F);
    const DTensor x = on({{1, 4}, std::vector<float>(4)}, Shard(1));
    const DTensor weight = on(fractions({50, 4}, 2), Shard(1));
    for (const Placement& placement : {Placement(), Placement(Shard(0)), Placement(Partial())}) {
      const DTensor bias = on(values, placement);
      const std::vector<float> expected = floats_of(bias);
      EXPECT(floats_of(linear(x, weight, bias)) == expected);
      EXPECT(floats_of(addmm(bias, x, weight.transpose(0, 1))) == expected);
      EXPECT(floats_of(linear(x, weight.wrapped(float8_wrapper()), bias)) == expected);
    }
  });
}

TEST_CASE("Each kind of parallelism has its layout, and moves only what it must", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const auto on = [&](const Shape& shape, const Placement& placement) {
      return spread(small_numbers(shape, 1), mesh, {placement});
    };
    const auto expect_route = [](const auto& product, const Placement& placement,
                                 size_t collectives,
                                 SourceLocation where = SourceLocation::current()) {
      const TraceScope scope;
      const DTensor result = ok(product());
      expect(result.placements()[0] == placement, to_string(result.layout()), where);
      expect(scope.trace().calls().size() == collectives, "that many collectives", where);
    };
    const DTensor whole = on({2, 6, 4}, Replicate());
    const DTensor features = on({2, 6, 4}, Shard(2));
    const DTensor sequence = on({2, 6, 4}, Shard(1));
    const DTensor column = on({8, 4}, Shard(0));
    const DTensor row = on({8, 4}, Shard(1));
    const DTensor shared = on({8, 4}, Replicate());
    const DTensor bias = on({8}, Shard(0));
    expect_route([&] { return linear(whole, column, bias); }, Shard(2), 0);
    expect_route([&] { return linear(features, row); }, Partial(), 0);
    expect_route([&] { return linear(sequence, shared); }, Shard(1), 0);
    expect_route([&] { return linear(sequence, column); }, Shard(2), 1);

    const DTensor tokens = on({8, 4}, Shard(0));
    const DTensor experts = on({4, 4, 3}, Shard(0));
    // One call compares the offsets.
    expect_route([&] { return grouped_mm(tokens, experts, {1, 4, 4, 8}); }, Shard(0), 1);
    expect_route([&] { return grouped_mm(shared, experts, {1, 3, 4, 8}); }, Partial(), 1);
    expect_route([&] { return grouped_mm(tokens, experts, {1, 3, 4, 8}); }, Partial(), 2);

    // The ranks hold the terms 3 and 4.
    const DTensor sum = ok(addmm(spread({{1}, {10}}, mesh, {Replicate()}),
                                 spread({{1, 2}, {3, 4}}, mesh, {Shard(1)}),
                                 spread({{2, 1}, {1, 1}}, mesh, {Shard(0)})));
    EXPECT(sum.placements()[0] == Partial());
    expect_tensor(ok(full_tensor(sum)), {{1, 1}, {17}});

    const DeviceMesh other = ok(DeviceMesh::create(world, {{"dp", 2}}));
    expect_error(linear(whole, spread(small_numbers({8, 4}, 1), other, {Shard(0)})), kRefused,
                 {"different meshes"});
  });
}

// As a user would write one.
class Counting final : public Wrapper {
 public:
  std::string describe() const override { return "counting"; }
  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    ++passes[static_cast<int>(product.pass)];
    return plain_product(product);
  }

  mutable std::array<int, 3> passes{};
};

TEST_CASE("A wrapper sees every product of a tensor-parallel forward and backward pass",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const auto counter = std::make_shared<Counting>();
    const Problem first{kLinear, small_numbers({5, 4}, 1), small_numbers({6, 4}, 2)};
    const Problem second{kLinear, solve(first, small_numbers({5, 6}, 0)).result,
                         small_numbers({3, 6}, 3)};
    const Array gradient = small_numbers({5, 3}, 4);
    const DTensor x = spread(first.input, mesh, {Replicate()});
    const DTensor up = spread(first.weight, mesh, {Shard(0)}, counter);
    const DTensor down = spread(second.weight, mesh, {Shard(1)}, counter);

    const DTensor hidden = ok(linear(x, up));
    const DTensor y = ok(linear(hidden, down));
    EXPECT(counter->passes == std::array{2, 0, 0} && y.wrapper() == nullptr);
    const auto late = ok(linear_adjoint(spread(gradient, mesh, {Replicate()}), hidden, down));
    const auto early = ok(linear_adjoint(late.input.value(), x, up));
    EXPECT(counter->passes == std::array{2, 2, 2});

    const Solution expected_late = solve(second, gradient);
    const Solution expected_early = solve(first, expected_late.input);
    expect_tensor(ok(full_tensor(y)), expected_late.result);
    expect_tensor(ok(full_tensor(late.weight.value())), expected_late.weight);
    expect_tensor(ok(full_tensor(early.weight.value())), expected_early.weight);
    expect_tensor(ok(full_tensor(early.input.value())), expected_early.input);
    EXPECT(early.weight.value().layout() == up.layout() &&
           late.weight.value().layout() == down.layout());

    EXPECT(!ok(linear_adjoint(hidden, x, up, {.input = false})).input);
    EXPECT(counter->passes == std::array{2, 2, 3});
  });
}

}  // namespace
}  // namespace funcol::test
