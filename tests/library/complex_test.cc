// Complex dtypes, apart from their plain arithmetic, which is with the other reductions.
#include <complex>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

static_assert(kDTypeOf<std::complex<float>> == DType::kComplex64 &&
              kDTypeOf<std::complex<double>> == DType::kComplex128);
static_assert(!Element<std::complex<long double>> && !Element<std::vector<float>>);
static_assert(is_complex(DType::kComplex64) && !is_floating_point(DType::kComplex64));

// Element `index` of a rank's input. No part is zero, and sums and products of three are exact.
template <class Z>
Z complex_at(int rank, int64_t index) {
  using Real = typename Z::value_type;
  return {static_cast<Real>(1 + (index + rank) % 61), static_cast<Real>(-1 - index % (7 + rank))};
}

template <class Z>
std::vector<Z> complex_values(int64_t count, absl::FunctionRef<Z(int64_t)> at) {
  std::vector<Z> values(count);
  for (int64_t index = 0; index < count; ++index) values[index] = at(index);
  return values;
}

// The input starts half an element into its storage, as an array of std::complex may.
template <class Z>
void check_half_aligned(const ProcessGroup& world, int64_t rows) {
  using Real = typename Z::value_type;
  const int64_t count = 3 * rows;
  std::vector<Real> parts = {0};
  for (int64_t index = 0; index < count; ++index) {
    parts.push_back(complex_at<Z>(world.rank(), index).real());
    parts.push_back(complex_at<Z>(world.rank(), index).imag());
  }
  Tensor storage = tensor_of<Real>(parts);
  Real* const first = static_cast<Real*>(ok(storage.mutable_data())) + 1;
  const Tensor x = ok(Tensor::from_blob(first, {rows, 3}, kDTypeOf<Z>, {.device = test_device()}));
  const Tensor turned = ok(x.transpose(0, 1));
  const auto sum = [](int64_t i) {
    return complex_at<Z>(0, i) + complex_at<Z>(1, i) + complex_at<Z>(2, i);
  };
  const auto product = [](int64_t i) {
    return complex_at<Z>(0, i) * complex_at<Z>(1, i) * complex_at<Z>(2, i);
  };
  const std::vector<Z> products = complex_values<Z>(count, product);

  EXPECT(values_of<Z>(ok(all_reduce(x, kProduct, world))) == products);
  EXPECT(values_of<Z>(ok(all_reduce(x, kSum, world, {.premultiplier = -2}))) ==
         complex_values<Z>(count, [&](int64_t i) { return sum(i) * Real{-2}; }));
  EXPECT(values_of<Z>(ok(reduce_scatter_tensor(turned, kProduct, 0, world))) ==
         complex_values<Z>(rows, [&](int64_t i) { return product(3 * i + world.rank()); }));
  EXPECT(values_of<Z>(ok(all_to_all_single(turned, world))) ==
         complex_values<Z>(count, [&](int64_t i) {
           return complex_at<Z>(static_cast<int>(i / rows), i % rows * 3 + world.rank());
         }));
  const Buffer buffer{first, count, kDTypeOf<Z>, test_device()};
  ok(world.all_reduce(buffer, buffer, kProduct));
  EXPECT(values_of<Z>(x) == products);
}

TEST_CASE("Complex elements stay whole, however they are aligned, strided and cut", "[ranks3]") {
  const int64_t rows = GENERATE(1, 333, 30011);
  on_ranks(3, [rows](const ProcessGroup& world) {
    check_half_aligned<std::complex<float>>(world, rows);
    check_half_aligned<std::complex<double>>(world, rows);
  });
}

TEST_CASE("A complex value is shared out among the terms of a Partial", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    using Z = std::complex<float>;
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}}));
    const DTensor whole = ok(DTensor::from_local(tensor_of<Z>({{2, -6}}), mesh, {Replicate()}));
    const auto term = [&](ReduceOp op) {
      return values_of<Z>(ok(redistribute(whole, {Partial(op)})).to_local()).at(0);
    };
    EXPECT(term(kSum) == Z(1, -3));
    EXPECT(term(kProduct) == (world.rank() == 0 ? Z(2, -6) : Z(1, 0)));
    expect_error(redistribute(whole, {Partial(kMax)}), kRefused, {"no order"});
  });
}

TEST_CASE("Complex numbers have no order, no bitwise ops and no casts", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = tensor_of<std::complex<double>>({{1, 2}});
    for (const ReduceOp op : {kMin, kMax}) {
      expect_error(all_reduce(x, op, world), kRefused, {"complex128", "no order"});
    }
    for (const ReduceOp op : {kBitAnd, kBitOr, kBitXor}) {
      expect_error(all_reduce(x, op, world), kRefused, {"complex128", "bitwise"});
    }
    expect_error(x.to(DType::kComplex64), kRefused, {"cannot cast"});
    expect_error(Tensor::from_blob(static_cast<const char*>(x.data()) + 4, {1}, x.dtype()),
                 kRefused, {"not aligned"});
    expect_usable(world);
  });
}

TEST_CASE("A complex tensor prints both parts", "[host]") {
  CHECK(to_string(ok(Tensor::from_values<std::complex<float>>({{1.5, 2}, {-3, -4}}, {2}))) ==
        "complex64[2] {1.5+2i, -3-4i}");
}

}  // namespace
}  // namespace funcol::test
