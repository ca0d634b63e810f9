// The arithmetic of reductions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/dtype_dispatch.h"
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

void expect_bits(const Tensor& result, const Tensor& expected, std::string_view call,
                 SourceLocation where) {
  const Tensor got = ok(result.to(Device::cpu()));
  const Tensor wanted = ok(expected.to(Device::cpu()));
  if (got.nbytes() == wanted.nbytes() &&
      (got.numel() == 0 || std::memcmp(got.data(), wanted.data(), got.nbytes()) == 0)) {
    return;
  }
  expect(false, detail::text(wanted, " from ", call, ", but got ", got), where);
}

// Each rank gives its one of `terms`, and must get the bits of `expected`. The lengths meet both
// the vector loops and their tails, in the algorithms for small and for large tensors.
template <Element T>
void expect_reduction(const ProcessGroup& world, ReduceOp op, absl::Span<const T> terms, T expected,
                      const AllReduceOptions& options = {},
                      SourceLocation where = SourceLocation::current()) {
  for (const int64_t length : {1, 131, 70001}) {
    const Tensor x = filled(length, terms[world.rank()]);
    expect_bits(ok(all_reduce(x, op, world, options), where), filled(length, expected),
                "all_reduce", where);
  }
}

// Makes each call that reduces, on `share` elements for each rank. `term` and `expected` give a
// tensor of the length that they are asked for.
void expect_every_call(const ProcessGroup& group, ReduceOp op, int64_t share,
                       absl::FunctionRef<Tensor(int64_t)> term,
                       absl::FunctionRef<Tensor(int64_t)> expected, bool native,
                       SourceLocation where) {
  const auto check = [&](const Tensor& result, int64_t length, std::string_view call) {
    expect_bits(result, expected(length), call, where);
  };
  const int64_t whole = share * group.size();
  const int last = group.size() - 1;
  const Tensor x = term(whole);
  check(ok(all_reduce(x, op, group, {.native = native})), whole, "all_reduce");
  const Tensor at_root = ok(reduce(x, op, last, group, {.native = native}));
  if (group.rank() == last) check(at_root, whole, "reduce");
  check(ok(reduce_scatter_tensor(x, op, 0, group, {.native = native})), share, "reduce_scatter");

  std::vector<int64_t> sizes(group.size());
  sizes.front() = 1;
  sizes.back() = whole - 1;
  check(ok(reduce_scatter_tensor(x, op, 0, group, {.sizes = sizes, .native = native})),
        sizes[group.rank()], "an uneven reduce_scatter");

  const std::vector<Tensor> list = {term(group.size()), x};
  const auto totals = ok(all_reduce_coalesced(list, op, group, {.native = native}));
  check(totals[0], group.size(), "all_reduce_coalesced");
  check(totals[1], whole, "all_reduce_coalesced");
  const auto shares = ok(reduce_scatter_tensor_coalesced(list, op, 0, group, {.native = native}));
  check(shares[0], 1, "reduce_scatter_tensor_coalesced");
  check(shares[1], share, "reduce_scatter_tensor_coalesced");

  Tensor memory = term(whole);
  const Buffer buffer{ok(memory.mutable_data()), whole, x.dtype(), x.device()};
  ok(group.all_reduce(buffer, buffer, op, {.native = native}));
  check(memory, whole, "all_reduce on a buffer");

  const DeviceMesh mesh = ok(DeviceMesh::create(group, {{"dp", group.size()}}));
  const DTensor partial = ok(DTensor::from_local(x, mesh, {Partial(op)}));
  check(ok(full_tensor(partial, {.native = native})), whole, "full_tensor");
  check(ok(redistribute(partial, {Shard(0)}, {.native = native})).to_local(), share,
        "redistribute");
  if (op != kSum && op != kAvg) return;
  check(ok(all_reduce_adjoint(x, op, group, {.native = native})), whole, "all_reduce_adjoint");
}

// As expect_reduction, in every call that reduces. The largest share is enough for a ring.
template <Element T>
void expect_everywhere(const ProcessGroup& group, ReduceOp op, absl::Span<const T> terms,
                       T expected, bool native = false,
                       SourceLocation where = SourceLocation::current()) {
  for (const int64_t share_bytes : {8, 1000, 66000}) {
    expect_every_call(
        group, op, std::max<int64_t>(share_bytes / sizeof(T), 1),
        [&](int64_t length) { return filled(length, terms[group.rank()]); },
        [&](int64_t length) { return filled(length, expected); }, native, where);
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

template <Element T>
std::vector<T> from_floats(const std::vector<float>& values) {
  std::vector<T> typed(values.size());
  std::ranges::transform(values, typed.begin(), from_float<T>);
  return typed;
}

// These two take values that T holds exactly.
template <Element T>
void expect_exact(const ProcessGroup& world, ReduceOp op, const std::vector<float>& terms,
                  float expected, const AllReduceOptions& options = {},
                  SourceLocation where = SourceLocation::current()) {
  expect_reduction<T>(world, op, from_floats<T>(terms), from_float<T>(expected), options, where);
}

template <Element T>
void expect_exact_everywhere(const ProcessGroup& group, ReduceOp op,
                             const std::vector<float>& terms, float expected, bool native = false,
                             SourceLocation where = SourceLocation::current()) {
  expect_everywhere<T>(group, op, from_floats<T>(terms), from_float<T>(expected), native, where);
}

template <Element T>
void check_plain_arithmetic(const ProcessGroup& world, const AllReduceOptions& options) {
  const std::vector<float> terms = {3, 7, 5};
  expect_exact<T>(world, kSum, terms, 15, options);
  // NCCL's own avg of floats multiplies by a rounded third.
  if (!options.native || std::is_integral_v<T>) expect_exact<T>(world, kAvg, terms, 5, options);
  expect_exact<T>(world, kProduct, terms, 105, options);
  expect_exact<T>(world, kMin, terms, 3, options);
  expect_exact<T>(world, kMax, terms, 7, options);
  if constexpr (!std::is_unsigned_v<T>) {
    expect_exact<T>(world, kMin, {3, -7, -5}, -7, options);
    expect_exact<T>(world, kMax, {-3, -7, 5}, 5, options);
  }
  if constexpr (std::is_integral_v<T>) {
    expect_exact<T>(world, kBitAnd, {13, 7, 21}, 5, options);
    expect_exact<T>(world, kBitOr, {13, 7, 21}, 31, options);
    expect_exact<T>(world, kBitXor, {13, 7, 3}, 9, options);
  }
}

template <Element T>
void check_nan_wins(const ProcessGroup& world) {
  for (int holder = 0; holder < world.size(); ++holder) {
    std::vector<float> terms = {1, 2, 3};
    terms[holder] = kNan;
    for (const ReduceOp op : {kMin, kMax}) expect_exact<T>(world, op, terms, kNan);
  }
}

// Calls visit(T{}) for the C++ type of each dtype in the table.
template <class Visit>
void for_each_element_type(const Visit& visit) {
  for (const DType dtype : detail::kAllDTypes) detail::visit_dtype(dtype, visit);
}

template <Element T>
void check_integer_extremes(const ProcessGroup& world) {
  constexpr T kMost = std::numeric_limits<T>::max();
  constexpr T kLeast = std::numeric_limits<T>::min();
  constexpr auto kTopBit = static_cast<T>(uint64_t{1} << (8 * sizeof(T) - 1));
  constexpr auto kLowBits = static_cast<T>(~kTopBit);
  constexpr bool kSigned = std::is_signed_v<T>;
  expect_reduction<T>(world, kSum, {kMost, 1, 2}, kLeast + 2);
  expect_reduction<T>(world, kProduct, {kMost, kMost, 3}, 3);
  expect_reduction<T>(world, kAvg, {kMost, kMost, kMost - 1}, kMost - 1);
  expect_reduction<T>(world, kAvg, {kLeast, kLeast, kLeast + 1}, kSigned ? kLeast + 1 : 0);
  expect_reduction<T>(world, kMin, {kLowBits, kTopBit, 1}, kSigned ? kTopBit : 1);
  expect_reduction<T>(world, kMax, {kLowBits, kTopBit, 1}, kSigned ? kLowBits : kTopBit);

  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 3}}));
  const DTensor whole = ok(DTensor::from_local(filled(5, kTopBit), mesh, {Replicate()}));
  const DTensor terms = ok(redistribute(whole, {Partial(kSum)}));
  const T share = kTopBit / 3 + (world.rank() == 0 ? kTopBit % 3 : 0);
  const SourceLocation here = SourceLocation::current();
  expect_bits(terms.to_local(), filled(5, share), "redistribute", here);
  expect_bits(ok(full_tensor(terms)), filled(5, kTopBit), "full_tensor", here);
}

TEST_CASE("Every op works on every numeric dtype", "[ranks3]") {
  const AllReduceOptions options = GENERATE(
      AllReduceOptions{}, AllReduceOptions{.reproducible = true}, AllReduceOptions{.native = true});
  on_ranks(3, [&](const ProcessGroup& world) {
    for_each_element_type([&]<class T>(T) {
      if constexpr (!std::is_same_v<T, bool> && !is_float8(kDTypeOf<T>) &&
                    !is_complex(kDTypeOf<T>)) {
        check_plain_arithmetic<T>(world, options);
      }
    });
  });
}

TEST_CASE("Every integer dtype reduces and shares out its extreme values", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    for_each_element_type([&]<class T>(T) {
      if constexpr (detail::is_integer(kDTypeOf<T>)) check_integer_extremes<T>(world);
    });
  });
}

TEST_CASE("Integer sums and products wrap", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    using Int32 = std::numeric_limits<int32_t>;
    using Int64 = std::numeric_limits<int64_t>;
    expect_reduction<uint8_t>(world, kSum, {200, 100, 1}, 45);
    expect_reduction<uint8_t>(world, kMax, {200, 100, 1}, 200);
    expect_reduction<int8_t>(world, kProduct, {100, 3, -1}, -44);
    expect_reduction<int32_t>(world, kSum, {Int32::max(), 1, 2}, Int32::min() + 2);
    expect_reduction<int32_t>(world, kProduct, {1 << 16, (1 << 16) + 1, 3}, 3 << 16);
    expect_reduction<int64_t>(world, kSum, {Int64::min(), -1, -2}, Int64::max() - 2);
  });
}

TEST_CASE("An integer avg is the exact mean, toward zero", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    constexpr int32_t kMost32 = std::numeric_limits<int32_t>::max();
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
    expect_everywhere<uint8_t>(world, kAvg, {255, 255, 254}, 254);
    expect_everywhere<int64_t>(world, kAvg, {kLeast, kLeast, kLeast + 1}, kLeast + 1);
    expect_everywhere<uint64_t>(world, kAvg, {UINT64_MAX, UINT64_MAX, 0}, UINT64_MAX / 3 * 2);
    expect_reduction<int8_t>(world, kAvg, {-128, -128, -127}, -127);
    expect_reduction<int32_t>(world, kAvg, {kMost32, kMost32, kMost32}, kMost32);
    expect_reduction<int64_t>(world, kAvg, {kMost, kMost, kMost - 1}, kMost - 1);
    expect_reduction<int64_t>(world, kAvg, {kMost, kLeast, -1}, 0);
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
    expect_exact_everywhere<float>(world, kMax, {1, kNan, 2}, kNan);
  });
}

TEST_CASE("Of two zeros, min and max keep the earlier rank's", "[ranks5]") {
  on_ranks(5, [](const ProcessGroup& world) {
    expect_exact_everywhere<float>(world, kMin, {1, -0.0F, 0, 0, 0}, -0.0F);
    // Where there are several hosts, this group's first rank shares one with its third.
    const ProcessGroup group = *ok(world.subgroup({0, 4, 1, 3, 2}));
    expect_exact_everywhere<Float16>(group, kMax, {-1, 0, -0.0F, -0.0F, -0.0F}, 0);
  });
}

TEST_CASE("Float16 accumulates in 32 bits and rounds once, at any length", "[ranks5]") {
  on_ranks(5, [](const ProcessGroup& world) {
    expect_exact<Float16>(world, kSum, {2048, 1, 1, 1, 1}, 2052);
    // Ties go to even.
    expect_exact<Float16>(world, kSum, {2048, 1, 1, 1, 0}, 2052);
    expect_exact<Float16>(world, kSum, {2048, 1, 0, 0, 1}, 2050);
    // Only the final value can overflow or underflow.
    expect_exact_everywhere<Float16>(world, kSum, {60000, 60000, 8, -60000, -60000}, 8);
    expect_exact_everywhere<Float16>(world, kAvg, {60000, 60000, 60000, 60000, 60000}, 60000);
    expect_exact<Float16>(world, kSum, {60000, 60000, 0, 0, 0}, kInfinity);
    expect_exact<Float16>(world, kProduct, {0x1p15, 0x1p15, 3, 0x1p-14, 0x1p-14}, 12);
  });
}

TEST_CASE("Bfloat16 rounds once too, but for NCCL's own sum on a GPU", "[ranks5]") {
  on_ranks(5, [](const ProcessGroup& world) {
    const AllReduceOptions options{.reproducible = on_gpus()};
    expect_exact<BFloat16>(world, kSum, {256, 1, 1, 1, 1}, 260, options);
    expect_exact<BFloat16>(world, kAvg, {256, 1, 1, 1, 1}, 52, options);
    // Ties go to even.
    expect_exact<BFloat16>(world, kSum, {256, 1, 0, 0, 0}, 256, options);
    expect_exact<BFloat16>(world, kSum, {256, 1, 1, 1, 0}, 260, options);
    expect_exact<BFloat16>(world, kSum, {256, 1, 0, 0, 1}, 258, options);
    // Rounding on the way gives another value.
    expect_exact<BFloat16>(world, kProduct, {21, 21, 21, 21, 21}, 4084101);
  });
}

TEST_CASE("A float avg divides the sum, so the smallest terms count", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    constexpr float kTiny = std::numeric_limits<float>::denorm_min();
    expect_exact<float>(world, kAvg, {kTiny, kTiny, kTiny, kTiny}, kTiny);
    expect_exact<Float16>(world, kAvg, {0x1p-24, 0x1p-24, 0x1p-24, 0x1p-24}, 0x1p-24);
  });
}

TEST_CASE("Native takes NCCL's arithmetic on a GPU, unless reproducible is set", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    expect_exact_everywhere<float>(world, kMax, {1, kNan}, on_gpus() ? 1 : kNan, /*native=*/true);
    expect_reduction<uint8_t>(world, kAvg, {200, 100}, on_gpus() ? 22 : 150, {.native = true});
    expect_exact<float>(world, kMax, {1, kNan}, kNan, {.reproducible = true, .native = true});
  });
}

TEST_CASE("NCCL has no 16-bit integers, so native leaves their average exact", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    expect_everywhere<uint16_t>(world, kAvg, {65535, 65533}, 65534, /*native=*/true);
    expect_reduction<int16_t>(world, kAvg, {-32768, -32766}, -32767, {.native = true});
    expect_reduction<uint32_t>(world, kAvg, {UINT32_MAX, 5}, on_gpus() ? 2 : 0x80000002,
                               {.native = true});
  });
}

TEST_CASE("Ranks that differ in native disagree", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = filled(4, 1.0F);
    // On a GPU both kinds of call have then been seen, and so launch before they are checked.
    for (const bool native : {false, true}) ok(all_reduce(x, kMax, world, {.native = native}));
    expect_error(all_reduce(x, kMax, world, {.native = world.rank() == 0}), kDisagreed, {"native"});
  });
}

TEST_CASE("A float16 sum that crosses hosts in several slabs still rounds once", "[host]") {
  on_ranks(5, [](const ProcessGroup& world) {
    constexpr int64_t kLength = 3000001;
    const Tensor x = filled(kLength, Float16::from(world.rank() == 0 ? 2048 : 1));
    expect_bits(ok(all_reduce(x, kSum, world)), filled(kLength, Float16::from(2052)), "all_reduce",
                SourceLocation::current());
  });
}

TEST_CASE("Large float16 sums put each element in its place, however they are cut", "[ranks5]") {
  const int64_t length = GENERATE(80000, 300007);
  on_ranks(5, [length](const ProcessGroup& world) {
    const auto halves = [](const Array& array, int64_t start, int64_t count) {
      return tensor_of<Float16>(from_floats<Float16>(narrow(array, 0, start, count).values));
    };
    std::vector<Array> terms = patterns(5, {length});
    for (Array& term : terms) {
      for (float& value : term.values) value = std::floor(value / 2);
    }
    const Array total = sum(terms);
    const Tensor x = halves(terms[world.rank()], 0, length);
    const Tensor expected = halves(total, 0, length);
    const SourceLocation here = SourceLocation::current();
    expect_bits(ok(all_reduce(x, kSum, world)), expected, "all_reduce", here);
    const Tensor at_root = ok(reduce(x, kSum, 1, world));
    if (world.rank() == 1) expect_bits(at_root, expected, "reduce", here);
    const Shape sizes = {3, length - 1010, 0, 1000, 7};
    const int64_t start = std::accumulate(sizes.begin(), sizes.begin() + world.rank(), int64_t{0});
    expect_bits(ok(reduce_scatter_tensor(x, kSum, 0, world, {.sizes = sizes})),
                halves(total, start, sizes[world.rank()]), "reduce_scatter", here);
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

template <class Z>
void check_complex_arithmetic(const ProcessGroup& world) {
  const std::vector<Z> terms = {{1, 2}, {3, -1}, {-2, 5}, {1, 1}, {7, 8}};
  expect_everywhere<Z>(world, kSum, terms, {10, 15});
  expect_everywhere<Z>(world, kAvg, terms, {2, 3});
  expect_everywhere<Z>(world, kProduct, terms, {-190, -540});
  expect_reduction<Z>(world, kSum, terms, {10, 15}, {.native = true});
  expect_reduction<Z>(world, kProduct, terms, {-190, -540}, {.native = true});
}

TEST_CASE("Complex numbers have a sum, an avg and a true product", "[ranks5]") {
  on_ranks(5, [](const ProcessGroup& world) {
    check_complex_arithmetic<std::complex<float>>(world);
    check_complex_arithmetic<std::complex<double>>(world);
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

TEST_CASE("The numbers of the dtypes, which users store, stay as they are", "[host]") {
  const std::vector<std::string_view> names = {
      "bool",     "uint8",   "int8",    "int32",       "int64",       "float16",
      "bfloat16", "float32", "float64", "float8_e4m3", "float8_e5m2", "int16",
      "uint16",   "uint32",  "uint64",  "complex64",   "complex128"};
  CHECK(names.size() == detail::kAllDTypes.size());
  for (size_t number = 0; number < names.size(); ++number) {
    CHECK(to_string(static_cast<DType>(number)) == names[number]);
  }
}

TEST_CASE("Dtypes and ops are parsed from their names, and a bad name lists the good ones",
          "[host]") {
  for (const DType dtype : detail::kAllDTypes) {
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
