// The two low-precision wrappers.
#include <cmath>
#include <limits>

#include "model.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

void expect_same_codes(const Tensor& got, const Tensor& expected,
                       SourceLocation where = SourceLocation::current()) {
  const Tensor one = ok(got.to(Device::cpu()));
  const Tensor other = ok(expected.to(Device::cpu()));
  expect(got.dtype() == DType::kFloat8E4M3 && got.nbytes() == got.numel() &&
             got.shape() == expected.shape() && ok(one.bytes()) == ok(other.bytes()) &&
             float8_scale(got).value() == float8_scale(expected),
         "the same codes and scale", where);
}

TEST_CASE("A float8 gather equals quantising the whole, with short and empty shards", "[ranks4]") {
  const int64_t row_of_largest = GENERATE(0, 4);
  on_ranks(4, [&](const ProcessGroup& world) {
    Array values = fractions({5, 32}, 1);
    values.values[row_of_largest * 32 + 3] = -7;
    const Tensor whole = owned(values).wrapped(float8_wrapper());
    const Tensor alone = ok(quantize_float8(whole));
    EXPECT(float8_scale(alone) == 64);

    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 4}}));
    const DTensor rows = ok(distribute_tensor(whole, mesh, {Shard(0)}));
    EXPECT(rows.to_local().shape()[0] == Shape{2, 2, 1, 0}[world.rank()]);
    expect_same_codes(ok(full_tensor(quantize_float8(rows))), alone);
    const TraceScope scope;
    expect_same_codes(ok(all_gather_float8(rows.to_local(), 0, world, {.uneven = true})), alone);
    EXPECT(scope.trace().calls().back().bytes_sent == 3 * rows.to_local().numel());

    const DeviceMesh square = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
    const Future<DTensor> terms = distribute_tensor(whole, square, {Partial(), Shard(1)});
    expect_same_codes(ok(full_tensor(quantize_float8(terms))), alone);

    // Only the ranks of a mesh know its codes' scale.
    const DeviceMesh pair = ok(DeviceMesh::create(world, {{"tp", 2}}, {.ranks = {0, 1}}));
    const DTensor codes = ok(quantize_float8(redistribute(rows, pair, {Shard(1)})));
    expect_error(redistribute(codes, mesh, {Replicate()}), kRefused, {"quantise it on the target"});
    const std::vector<DTensor> listed = ok(redistribute({codes, rows.unwrapped()}, {Replicate()}));
    const DTensor narrowed = ok(redistribute(quantize_float8(rows), pair, {Replicate()}));
    if (pair.contains_this_rank()) {
      expect_same_codes(listed[0].to_local(), alone);
      expect_same_codes(narrowed.to_local(), alone);
    }
  });
}

TEST_CASE("Pieces that were quantised apart cannot be gathered", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const Tensor piece =
        tensor_of<float>({world.rank() == 0 ? 1.0F : 2.0F}).wrapped(float8_wrapper());
    expect_error(all_gather_tensor(quantize_float8(piece), 0, world), kDisagreed,
                 {"scale 448", "scale 224"});
  });
}

TEST_CASE("A weight that is scattered, turned and redistributed multiplies as on one rank",
          "[ranks2]") {
  const auto wrapper =
      GENERATE(float8_wrapper(), float8_wrapper({.weight_only = true}), mxfp8_wrapper(),
               mxfp8_wrapper({.weight_only = true, .round_scale_up = true}));
  on_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"tp", 2}}));
    const Tensor x = owned(fractions({8, 64}, 1));
    const Tensor weight = owned(fractions({64, 64}, 2)).wrapped(wrapper);
    const Tensor piece =
        ok(scatter(world.rank() == 0 ? weight : meta({64, 64}).wrapped(wrapper), 0, 0, world));
    const DTensor turned = ok(ok(DTensor::from_local(piece, mesh, {Shard(0)})).transpose(0, 1));
    const DTensor moved = ok(redistribute(turned, {Shard(0)}));
    EXPECT(moved.wrapper()->describe() == wrapper->describe());

    const Tensor got = ok(full_tensor(mm(distribute_tensor(x, mesh, {Shard(1)}), moved)));
    EXPECT(distance(got, ok(linear(x, weight))) < float8_tolerance());
    const double loss = distance(got, ok(linear(x, weight.unwrapped())));
    EXPECT(loss > 5e-3 && loss < 0.2);
  });
}

TEST_CASE("A float8 product gives only the gradient the range of E5M2", "[ranks1]") {
  const float size = GENERATE(1.0F, 0x1p-90F);
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    // The scales are powers of two. In E4M3 the second would be 0, and the third would stay.
    const Array spread_out{{3, 1}, {7 * size, 0x1p-24F * size, 1.125F * size}};
    const std::vector<float> as_gradient{7 * size, 0x1p-24F * size, size};
    const std::vector<float> as_operand{7 * size, 0, 1.125F * size};
    const Tensor column = owned(spread_out);
    const Tensor row = ok(column.transpose(0, 1));
    const Tensor one = owned({{1, 1}, {1}}).wrapped(float8_wrapper());
    const auto values = [](const std::optional<Tensor>& made) { return values_of<float>(*made); };

    EXPECT(values(ok(mm_adjoint(column, column, one)).input) == as_gradient);
    EXPECT(values(ok(linear_adjoint(column, column, one)).input) == as_gradient);
    EXPECT(values(ok(grouped_mm_adjoint(column, column, one.unsqueeze(0), {3})).input) ==
           as_gradient);
    EXPECT(values(ok(mm_adjoint(row, one, row)).weight) == as_gradient);
    EXPECT(values(ok(linear_adjoint(row, one, column)).weight) == as_gradient);
    EXPECT(values(ok(grouped_mm_adjoint(row, one, row.unsqueeze(0), {1})).weight) == as_gradient);

    EXPECT(values(ok(mm(column, one))) == as_operand);
    EXPECT(values(ok(mm_adjoint(one, row, column)).input) == as_operand);
    EXPECT(values(ok(mm_adjoint(one, row, column)).weight) == as_operand);
    EXPECT(values(ok(linear_adjoint(one, row, row)).weight) == as_operand);
  });
}

TEST_CASE("An infinity spoils no row of a grouped product that belongs to no expert", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Tensor x = owned({{3, 1}, {INFINITY, 1, 1}});
    const Tensor experts = owned({{2, 1, 1}, {1, 1}}).wrapped(float8_wrapper());
    const std::vector<float> got = values_of<float>(ok(grouped_mm(x, experts, {2, 2})));
    EXPECT(std::isnan(got[0]) && std::isnan(got[1]) && got[2] == 0);
    const std::vector<float> gradient =
        values_of<float>(*ok(grouped_mm_adjoint(x, x, experts, {2, 2})).weight);
    EXPECT(std::isnan(gradient[0]) && gradient[1] == 0);
  });
}

TEST_CASE("Low-precision products have the values that their formats give", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    // With a largest magnitude of 7 the scale is 64, and 1.05 is 67.2, whose nearest code is 64.
    Array row{{1, 64}, std::vector<float>(64)};
    row.values[0] = 7;
    row.values[1] = 1.05F;
    // Too small for that scale, but not for its own block's.
    row.values[32] = 0x1.8p-17F;
    const auto picked = [&](const std::shared_ptr<const Wrapper>& wrapper, int index,
                            float by = 1) {
      Array picker{{1, 64}, std::vector<float>(64)};
      picker.values[index] = by;
      return values_of<float>(ok(linear(owned(picker), owned(row).wrapped(wrapper))))[0];
    };
    EXPECT(picked(float8_wrapper(), 1) == 1 && picked(float8_wrapper(), 32) == 0);
    EXPECT(picked(mxfp8_wrapper(), 1) == 1 && picked(mxfp8_wrapper(), 32) == 0x1.8p-17F);
    // 1.9 scales to 486, which is clamped, or else to 243, whose nearest code is 240.
    EXPECT(picked(mxfp8_wrapper(), 1, 1.9F) == 1.75F);
    EXPECT(picked(mxfp8_wrapper({.round_scale_up = true}), 1, 1.9F) == 1.875F);
    EXPECT(picked(mxfp8_wrapper({.weight_only = true}), 1, 1.9F) == 1.9F);
    for (const auto& wrapper : {float8_wrapper(), mxfp8_wrapper()}) {
      EXPECT(picked(wrapper, 1, 0) == 0);
      EXPECT(std::isnan(picked(wrapper, 1, std::numeric_limits<float>::infinity())));
    }

    const Tensor x = ok(owned(fractions({3, 64}, 1)).to(DType::kBFloat16));
    const Tensor weight =
        ok(owned(fractions({5, 64}, 2)).to(DType::kBFloat16)).wrapped(float8_wrapper());
    const Tensor codes = ok(quantize_float8(weight));
    const auto widened = [](const TensorOrError& made) { return ok(ok(made).to(DType::kFloat32)); };
    EXPECT(ok(linear(x, codes)).dtype() == DType::kBFloat16);
    EXPECT(distance(widened(linear(x, codes)), widened(linear(x, weight))) == 0);
    EXPECT(distance(widened(linear(quantize_float8(x.wrapped(float8_wrapper())), codes)),
                    widened(linear(x, weight))) < 1e-2);
    expect_error(quantize_float8(x), kRefused, {"does not have float8_wrapper"});
    expect_error(quantize_float8(codes), kRefused, {"quantised already"});
    expect_error(dequantize_float8(weight), kRefused, {"does not come from quantize_float8"});
    expect_error(linear(x, codes.unwrapped()), kRefused, {"not a float"});
    expect_error(linear(x.narrow(1, 0, 48), weight.wrapped(mxfp8_wrapper()).narrow(1, 0, 48)),
                 kRefused, {"whole blocks of 32", "has 48"});
  });
}

}  // namespace
}  // namespace funcol::test
