// The arithmetic of reductions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <Element T>
Tensor filled(int64_t length, T value) {
  Tensor tensor = ok(Tensor::empty({length}, kDTypeOf<T>));
  std::fill_n(ok(tensor.mutable_values<T>()).data(), length, value);
  return ok(tensor.to(test_device()));
}

// Each rank gives its one of `terms`, and must get the bits of `expected`. The lengths meet both
// the vector loops and their tails, in the algorithms for small and for large tensors.
template <Element T>
void expect_reduction(const ProcessGroup& world, ReduceOp op, absl::Span<const T> terms, T expected,
                      bool reproducible = true, SourceLocation where = SourceLocation::current()) {
  for (const int64_t length : {1, 131, 70001}) {
    const Tensor x = filled(length, terms[world.rank()]);
    const Tensor reduced = ok(all_reduce(x, op, world, {.reproducible = reproducible}), where);
    const Tensor result = ok(reduced.to(Device::cpu()));
    const Tensor wanted = ok(filled(length, expected).to(Device::cpu()));
    const auto bytes = ok(result.bytes());
    expect(result.nbytes() == wanted.nbytes() &&
               std::memcmp(bytes.data(), wanted.data(), bytes.size()) == 0,
           detail::text(wanted, ", but got ", result), where);
  }
}

template <Element T>
T from_float(float value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return T::from(value);
  }
}

// The same, with values that T holds exactly.
template <Element T>
void expect_exact(const ProcessGroup& world, ReduceOp op, const std::vector<float>& terms,
                  float expected, bool reproducible = true,
                  SourceLocation where = SourceLocation::current()) {
  std::vector<T> typed(terms.size());
  std::ranges::transform(terms, typed.begin(), from_float<T>);
  expect_reduction<T>(world, op, typed, from_float<T>(expected), reproducible, where);
}

template <Element T>
void check_plain_arithmetic(const ProcessGroup& world, bool reproducible) {
  const std::vector<float> terms = {3, 7, 5};
  expect_exact<T>(world, kSum, terms, 15, reproducible);
  // NCCL's own avg of floats multiplies by a rounded third.
  expect_exact<T>(world, kAvg, terms, 5, reproducible || !std::is_integral_v<T>);
  expect_exact<T>(world, kProduct, terms, 105, reproducible);
  expect_exact<T>(world, kMin, terms, 3, reproducible);
  expect_exact<T>(world, kMax, terms, 7, reproducible);
  if constexpr (!std::is_unsigned_v<T>) {
    expect_exact<T>(world, kMin, {3, -7, -5}, -7, reproducible);
    expect_exact<T>(world, kMax, {-3, -7, 5}, 5, reproducible);
  }
  if constexpr (std::is_integral_v<T>) {
    expect_exact<T>(world, kBitAnd, {13, 7, 21}, 5, reproducible);
    expect_exact<T>(world, kBitOr, {13, 7, 21}, 31, reproducible);
    expect_exact<T>(world, kBitXor, {13, 7, 3}, 9, reproducible);
  }
}

template <Element T>
void check_nan_wins(const ProcessGroup& world) {
  constexpr int64_t kLength = 67;
  for (int holder = 0; holder < world.size(); ++holder) {
    const Tensor x = filled(kLength, from_float<T>(world.rank() == holder ? kNan : world.rank()));
    for (const ReduceOp op : {kMin, kMax}) {
      const std::vector<T> result =
          values_of<T>(ok(all_reduce(x, op, world, {.reproducible = true})));
      const auto is_nan = [](T value) { return std::isnan(static_cast<float>(value)); };
      EXPECT(std::ranges::count_if(result, is_nan) == kLength);
    }
  }
}

template <Element... Types>
void check_plain_arithmetic_of(const ProcessGroup& world, bool reproducible) {
  (check_plain_arithmetic<Types>(world, reproducible), ...);
}

TEST_CASE("Every op works on every numeric dtype", "[ranks3]") {
  const bool reproducible = GENERATE(true, false);
  on_ranks(3, [reproducible](const ProcessGroup& world) {
    check_plain_arithmetic_of<uint8_t, int8_t, int32_t, int64_t, Float16, BFloat16, float, double>(
        world, reproducible);
  });
}

TEST_CASE("Integers wrap, and their avg sums first and then truncates", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    using Int32 = std::numeric_limits<int32_t>;
    using Int64 = std::numeric_limits<int64_t>;
    expect_reduction<uint8_t>(world, kSum, {200, 100, 1}, 45);
    expect_reduction<uint8_t>(world, kMax, {200, 100, 1}, 200);
    expect_reduction<int8_t>(world, kProduct, {100, 3, -1}, -44);
    expect_reduction<int32_t>(world, kSum, {Int32::max(), 1, 2}, Int32::min() + 2);
    expect_reduction<int32_t>(world, kProduct, {1 << 16, (1 << 16) + 1, 3}, 3 << 16);
    expect_reduction<int64_t>(world, kSum, {Int64::min(), -1, -2}, Int64::max() - 2);
    expect_reduction<int32_t>(world, kAvg, {2, 2, 1}, 1);
    expect_reduction<int32_t>(world, kAvg, {-2, -2, -1}, -1);
    constexpr int64_t kPastDouble = (int64_t{1} << 60) + 1;
    expect_reduction<int64_t>(world, kAvg, {kPastDouble, kPastDouble, kPastDouble}, kPastDouble);
  });
}

TEST_CASE("Bools reduce as logic, and stay 0 or 1", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    for (const ReduceOp any : {kSum, kMax, kBitOr}) {
      expect_reduction<bool>(world, any, {true, false, true}, true);
      expect_reduction<bool>(world, any, {false, false, false}, false);
    }
    for (const ReduceOp all : {kProduct, kMin, kBitAnd}) {
      expect_reduction<bool>(world, all, {true, false, true}, false);
      expect_reduction<bool>(world, all, {true, true, true}, true);
    }
    expect_reduction<bool>(world, kBitXor, {true, false, true}, false);
    expect_reduction<bool>(world, kBitXor, {true, true, true}, true);
  });
}

TEST_CASE("NaN wins in min and max, whichever rank holds it", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    check_nan_wins<Float16>(world);
    check_nan_wins<BFloat16>(world);
    check_nan_wins<float>(world);
    check_nan_wins<double>(world);
  });
}

TEST_CASE("16-bit floats add in 32 bits and round once, at any length", "[ranks5]") {
  on_ranks(5, [](const ProcessGroup& world) {
    expect_exact<BFloat16>(world, kSum, {256, 1, 1, 1, 1}, 260);
    expect_exact<BFloat16>(world, kAvg, {256, 1, 1, 1, 1}, 52);
    expect_exact<Float16>(world, kSum, {2048, 1, 1, 1, 1}, 2052);
    // Ties go to even.
    expect_exact<BFloat16>(world, kSum, {256, 1, 0, 0, 0}, 256);
    expect_exact<BFloat16>(world, kSum, {256, 1, 1, 1, 0}, 260);
    expect_exact<Float16>(world, kSum, {2048, 1, 1, 1, 0}, 2052);
    // Only the final value can overflow.
    expect_exact<Float16>(world, kSum, {60000, 60000, -60000, 0, 0}, 60000);
    expect_exact<Float16>(world, kAvg, {60000, 60000, 60000, 60000, 60000}, 60000);
    expect_exact<Float16>(world, kSum, {60000, 60000, 0, 0, 0}, kInfinity);
  });
}

TEST_CASE("Terms fold left to right by group rank, in every reducing call", "[ranks5]") {
  const int64_t length = GENERATE(5, 500, 100000);
  on_ranks(5, [length](const ProcessGroup& world) {
    const ProcessGroup group = *ok(world.subgroup({3, 1, 4, 0, 2}));
    std::vector<Array> terms = patterns(5, {length});
    // Reciprocals are inexact, so another order gives other bits.
    for (Array& term : terms) {
      for (float& value : term.values) value = 1 / (value + 1);
    }
    const Array total = sum(terms);
    EXPECT(total.values != sum({terms.rbegin(), terms.rend()}).values);

    const Tensor x = owned(terms[group.rank()]);
    expect_tensor(ok(all_reduce(x, kSum, group, {.reproducible = true})), total);
    expect_tensor(ok(reduce_scatter_tensor(x, kSum, 0, group, {.reproducible = true})),
                  chunk(total, 0, group.rank(), 5));
    expect_tensors(ok(all_reduce_coalesced({x}, kSum, group, {.reproducible = true})), {total});
    const Tensor at_root = ok(reduce(x, kSum, 3, group, {.reproducible = true}));
    if (group.rank() == 3) expect_tensor(at_root, total);
  });
}

TEST_CASE("Float8 is moved bit for bit, and not reduced", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = tensor_of<Float8E4M3>({{static_cast<uint8_t>(0x7e + world.rank())}});
    const auto both = values_of<Float8E4M3>(ok(all_gather_tensor(x, 0, world)));
    EXPECT(both.size() == 2 && both[0].bits == 0x7e && both[1].bits == 0x7f);
    expect_error(all_reduce(x, kMax, world), kRefused, {"float8_e4m3"});
  });
}

TEST_CASE("16-bit floats convert to the nearest value, ties to even", "[host]") {
  CHECK(Float16::from(1).bits == 0x3c00);
  CHECK(Float16::from(-2049).bits == 0xe800);
  CHECK(Float16::from(2051).bits == 0x6802);
  CHECK(Float16::from(65519).bits == 0x7bff);
  CHECK(Float16::from(65520).bits == 0x7c00);
  CHECK(Float16::from(0x1p-25F).bits == 0);
  CHECK(Float16::from(0x3p-25F).bits == 2);
  CHECK(static_cast<float>(Float16{1}) == 0x1p-24F);
  CHECK(static_cast<float>(Float16{0xfc00}) == -kInfinity);
  CHECK(BFloat16::from(257).bits == 0x4380);
  CHECK(BFloat16::from(259).bits == 0x4382);
  // Rounding must not carry this NaN into the sign, nor truncate that one to infinity.
  for (const uint32_t nan_bits : {0x7fffffffU, 0x7f800001U}) {
    CHECK(std::isnan(static_cast<float>(BFloat16::from(std::bit_cast<float>(nan_bits)))));
    CHECK(std::isnan(static_cast<float>(Float16::from(std::bit_cast<float>(nan_bits)))));
  }
}

TEST_CASE("Dtypes and ops are parsed from their names, and a bad name lists the good ones",
          "[host]") {
  for (int number = 0; number <= static_cast<int>(DType::kFloat8E5M2); ++number) {
    const auto dtype = static_cast<DType>(number);
    CHECK(ok(parse_dtype(to_string(dtype))) == dtype);
  }
  for (const ReduceOp op : {kSum, kAvg, kProduct, kMin, kMax, kBitAnd, kBitOr, kBitXor}) {
    CHECK(ok(parse_reduce_op(to_string(op))) == op);
  }
  expect_error(parse_dtype("half"), kRefused, {"half", "bfloat16"});
  expect_error(parse_reduce_op("mean"), kRefused, {"mean", "bxor"});
}

}  // namespace
}  // namespace funcol::test
