// MXFP8 weights that are quantised ahead.
#include <random>

#include "model.h"
#include "support/catch.h"
#include "support/random_placements.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

TEST_CASE("MXFP8 codes stand for the nearest values, in 33 bytes a block", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Array values = fractions({2, 70, 96}, 1);
    const Tensor weight = owned(values).wrapped(mxfp8_wrapper());
    for (const int dim : {1, 2}) {
      const Tensor codes = ok(quantize_mxfp8(weight, dim));
      EXPECT(shape_of(codes.shape()) == (dim == 1 ? Shape{2, 3, 96, 33} : Shape{2, 70, 3, 33}));
      expect_tensor(ok(dequantize_mxfp8(codes)).unwrapped(), nearest_mxfp8(values, dim));
      const Tensor like = ok(quantize_mxfp8(meta(values.shape).wrapped(mxfp8_wrapper()), dim - 3));
      EXPECT(like.is_meta() && like.shape() == codes.shape() &&
             like.wrapper()->describe() == codes.wrapper()->describe());
    }

    const Tensor ragged = ok(quantize_mxfp8(weight, 1));
    expect_error(dequantize_mxfp8(ragged.narrow(1, 0, 1)), kRefused,
                 {"dim of 70", "cut or joined"});
    expect_error(dequantize_mxfp8(concatenate({ragged, ragged}, 1)), kRefused, {"cut or joined"});

    // 1.5 is 384 times 2^-8, and the E8M0 of that scale is 119.
    const Tensor one = ok(quantize_mxfp8(tensor_of<float>({1.5F}).wrapped(mxfp8_wrapper()), 0));
    std::vector<uint8_t> block(33);
    block.front() = 0x7c;
    block.back() = 119;
    EXPECT(values_of<uint8_t>(ok(one.view(DType::kUInt8))) == block);
  });
}

TEST_CASE("Each pass takes the MXFP8 codes of its own direction, for any outputs", "[ranks1]") {
  const bool weight_only = GENERATE(false, true);
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    const Problem problem{Problem::Form::kLinear, fractions({5, 64}, 1), fractions({50, 64}, 2)};
    const Array gradient = fractions({5, 50}, 3);
    const Tensor x = owned(problem.input);
    const Tensor g = owned(gradient);
    const Tensor weight = owned(problem.weight).wrapped(mxfp8_wrapper({weight_only}));
    const Tensor forward = ok(quantize_mxfp8(weight, 1));
    const Tensor backward = ok(quantize_mxfp8(weight, 0));

    const auto rounded = [&](const Array& array, int dim) {
      return weight_only ? array : nearest_mxfp8(array, dim);
    };
    const Problem across{problem.form, rounded(problem.input, 0), nearest_mxfp8(problem.weight, 0)};
    for (const Tensor& form : {weight, backward}) {
      const ProductGradients<Tensor> got = ok(linear_adjoint(g, x, form));
      EXPECT(distance(*got.input, owned(solve(across, rounded(gradient, 1)).input)) < 1e-5);
      EXPECT(distance(*got.weight, owned(solve(across, rounded(gradient, 0)).weight)) < 1e-5);
    }
    EXPECT(distance(ok(linear(x, forward)), ok(linear(x, weight))) == 0);
    EXPECT(distance(ok(linear(x, forward.narrow(0, 7, 9))),
                    ok(linear(x, weight.narrow(0, 7, 9)))) == 0);
    EXPECT(ok(linear_adjoint(g, x, forward, {.input = false})).weight->shape() == weight.shape());

    expect_error(linear(x, backward), kRefused, {"run along dim 0", "needs them along dim 1"});
    expect_error(linear_adjoint(g, x, forward), kRefused, {"the input's gradient", "along dim 0"});
    expect_error(linear(forward, weight), kRefused, {"only the weight"});
    expect_error(linear(x, forward.narrow(2, 0, 32)), kRefused, {"33 bytes", "[50, 2, 32]"});
    expect_error(linear(x, forward.unwrapped()), kRefused, {"[50, 2, 33]"});
    expect_error(quantize_mxfp8(x, 1), kRefused, {"does not have mxfp8_wrapper"});
    expect_error(quantize_mxfp8(forward, 1), kRefused, {"quantised already"});
    expect_error(quantize_mxfp8(weight, 2), kRefused, {"dim 2", "[50, 64]"});
    expect_error(quantize_mxfp8(weight.unsqueeze(0), 0), kRefused, {"last two dims"});
    expect_error(dequantize_mxfp8(weight), kRefused, {"does not come from quantize_mxfp8"});
  });
}

TEST_CASE("MXFP8 codes travel in little over a byte an element", "[ranks2]") {
  const int dim = GENERATE(0, 1);
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}}));
    const Array values = fractions({128, 64}, 1);
    const DTensor weight =
        ok(distribute_tensor(owned(values).wrapped(mxfp8_wrapper()), mesh, {Shard(0)}));
    const TraceScope scope;
    const Tensor whole = ok(full_tensor(quantize_mxfp8(weight, dim)));
    EXPECT(scope.trace().calls().size() == 1 &&
           scope.trace().calls()[0].bytes_sent == 64 * 64 / 32 * 33);
    const Tensor gathered = ok(all_gather_tensor(quantize_mxfp8(weight.to_local(), dim), 0, world));
    for (const Tensor& codes : {whole, gathered}) {
      expect_tensor(ok(dequantize_mxfp8(codes)).unwrapped(), nearest_mxfp8(values, dim));
    }
    expect_error(all_reduce(whole, ReduceOp::kSum, world), kRefused, {"float8"});
  });
}

TEST_CASE("MXFP8 codes in any layout multiply as the weight does on one rank", "[ranks4]") {
  using enum Problem::Form;
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    std::mt19937 random(3);
    const auto anyhow = [&](const Tensor& tensor) {
      return ok(distribute_tensor(tensor, mesh,
                                  random_placements(shape_of(tensor.shape()), mesh, random)));
    };
    for (const Problem& problem : std::vector<Problem>{
             {kLinear, fractions({6, 192}, 1), fractions({75, 192}, 2)},
             {kMm, fractions({3, 96}, 1), fractions({96, 128}, 2)},
             {kBatched, fractions({3, 5, 64}, 1), fractions({3, 64, 40}, 2)},
             {kGrouped, fractions({9, 64}, 1), fractions({3, 64, 64}, 2), {}, {2, 2, 8}}}) {
      const Tensor x = owned(problem.input);
      const Tensor w = owned(problem.weight).wrapped(mxfp8_wrapper());
      const Tensor g = owned(fractions(result_shape(problem), 3));
      const Attempt<Tensor> alone = attempt<Tensor>(problem, x, w, {}, g);
      for (int trial = 0; trial < (on_gpus() ? 3 : 60); ++trial) {
        const auto codes_along = [&](int dim) {
          const DTensor codes = ok(quantize_mxfp8(anyhow(w.unwrapped()).wrapped(w.wrapper()), dim));
          std::vector<Placement> moved = random_placements(shape_of(codes.shape()), mesh, random);
          std::ranges::replace_if(moved, &Placement::is_partial, Replicate());
          return trial % 2 == 0 ? codes : ok(redistribute(codes, moved));
        };
        const DTensor forward = codes_along(problem.form == kLinear ? -1 : -2);
        const DTensor backward = codes_along(problem.form == kLinear ? -2 : -1);
        const DTensor input = anyhow(x);
        const DTensor result = product_of(problem, input, forward, {});
        const auto gradients = gradients_of(problem, input, backward, {}, anyhow(g));
        EXPECT(distance(ok(full_tensor(result)), alone.result) < 1e-5);
        EXPECT(distance(ok(full_tensor(*gradients.input)), *alone.gradients.input) < 1e-5);
        EXPECT(distance(ok(full_tensor(*gradients.weight)), *alone.gradients.weight) < 1e-5);
      }
    }
  });
}

TEST_CASE("MXFP8 codes keep a shard of whole blocks, and their products move nothing", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 3}}));
    const UnitShard heads(1, 64);
    const DTensor x = ok(distribute_tensor(owned(fractions({2, 256}, 1)), mesh, {heads}));
    const DTensor w = ok(
        distribute_tensor(owned(fractions({5, 256}, 2)).wrapped(mxfp8_wrapper()), mesh, {heads}));
    const TraceScope scope;
    const DTensor codes = ok(quantize_mxfp8(w, 1));
    EXPECT(codes.placements()[0] == UnitShard(1, 2));
    EXPECT(ok(linear(x, codes)).placements()[0] == Partial());
    // The one call compares the wrappers.
    EXPECT(scope.trace().calls().size() == 1);

    // Only the second rank has the short block.
    const DTensor ragged = ok(distribute_tensor(owned(fractions({5, 50}, 2)), mesh, {Shard(1)}));
    expect_error(linear(ragged, quantize_mxfp8(ragged.wrapped(mxfp8_wrapper()), 1)), kRefused,
                 {"whole blocks", "has 50"});
  });
}

}  // namespace
}  // namespace funcol::test
