// Sizes that take each of the kernels, with their tails, against plain loops.
#include <array>
#include <random>

#include "model.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

// With the last two dims stored the other way round, if `turned`.
Tensor laid_out(const Array& array, DType dtype, bool turned) {
  const Tensor dense = ok(owned(array).to(dtype));
  return turned ? ok(ok(ok(dense.transpose(-2, -1)).clone()).transpose(-2, -1)) : dense;
}

Tensor product_by_loops(const Array& input, const Array& weight) {
  const Problem problem{input.shape.size() == 3 ? Problem::Form::kBatched : Problem::Form::kMm,
                        input, weight};
  return owned(solve(problem, small_numbers(result_shape(problem), 0)).result);
}

Tensor product_as_floats(const Tensor& input, const TensorOrError& weight) {
  const Tensor result = ok(input.ndim() == 3 ? bmm(input, weight) : mm(input, weight));
  EXPECT(result.dtype() == input.dtype());
  return ok(result.to(DType::kFloat32));
}

TEST_CASE("Few rows and many give the sums of plain loops, for every kind of weight", "[ranks1]") {
  const std::array<Shape, 2> shapes = GENERATE(values<std::array<Shape, 2>>({
      {{{1, 96}, {96, 1101}}},
      {{{3, 2080}, {2080, 37}}},
      {{{16, 64}, {64, 48}}},
      {{{7, 1024}, {1024, 601}}},
      {{{5, 1, 64}, {5, 64, 250}}},
      {{{3, 9, 32}, {3, 32, 70}}},
  }));
  const bool turned = GENERATE(false, true);
  CAPTURE(shapes, turned);
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    using enum DType;
    const int inner = static_cast<int>(shapes[1].size()) - 2;
    const Array whole_x = small_numbers(shapes[0], 1);
    const Array whole_w = small_numbers(shapes[1], 2);
    const Tensor exact = product_by_loops(whole_x, whole_w);
    for (const DType dtype : {kFloat32, kFloat16, kBFloat16}) {
      const Tensor weight = laid_out(whole_w, dtype, turned);
      EXPECT(distance(product_as_floats(owned(whole_x), weight), exact) == 0);
      EXPECT(distance(product_as_floats(laid_out(whole_x, dtype, !turned), weight),
                      ok(ok(exact.to(dtype)).to(kFloat32))) == 0);
    }

    const Array x = fractions(shapes[0], 3);
    const Array w = fractions(shapes[1], 4);
    const Tensor weight = laid_out(w, kFloat32, turned);
    for (const bool weight_only : {false, true}) {
      const Tensor whole = weight.wrapped(float8_wrapper({weight_only}));
      const Tensor expected =
          product_by_loops(weight_only ? x : nearest_float8(x), nearest_float8(w));
      EXPECT(distance(product_as_floats(owned(x), whole), expected) < float8_tolerance());
      EXPECT(distance(product_as_floats(owned(x), quantize_float8(whole)), expected) <
             float8_tolerance());

      const Tensor blocks = weight.wrapped(mxfp8_wrapper({weight_only}));
      const Tensor by_blocks =
          product_by_loops(weight_only ? x : nearest_mxfp8(x, inner + 1), nearest_mxfp8(w, inner));
      const Tensor codes = ok(quantize_mxfp8(blocks, inner));
      for (const Tensor& form : {blocks, codes, ok(codes.contiguous())}) {
        EXPECT(distance(product_as_floats(owned(x), form), by_blocks) < 1e-5);
      }
    }
  });
}

// A library chooses among many kernels by shape, and oneDNN 2.6 has wrong ones for AMX.
TEST_CASE("Random shapes and layouts give exact sums", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    std::mt19937 random(11);
    const auto length = [&]() -> int64_t { return 1 + random() % (random() % 3 == 0 ? 16 : 100); };
    for (int trial = 0; trial < (on_gpus() ? 20 : 300); ++trial) {
      const int64_t batches = random() % 4 == 0 ? 3 : 1;
      const Array x = small_numbers({batches, length(), length()}, trial);
      const Array w = small_numbers({batches, x.shape[2], length()}, trial + 1);
      const DType dtype = trial % 4 == 0 ? DType::kFloat32 : DType::kBFloat16;
      const Tensor input = laid_out(x, dtype, random() % 2 == 0);
      const Tensor weight = laid_out(w, dtype, random() % 2 == 0);
      const Tensor expected = ok(ok(product_by_loops(x, w).to(dtype)).to(DType::kFloat32));
      expect(distance(product_as_floats(input, weight), expected) == 0,
             to_string(input) + " times " + to_string(weight) + " to be exact");
    }
  });
}

}  // namespace
}  // namespace funcol::test
