// The kernels' divisors give exactly what `/` does.
#include "nccl/divisors.h"

#include <random>

#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::nccl::ElementDivisor;

// Small ones, powers of two, and those around the limit of a float's whole numbers.
constexpr int32_t kDivisors[] = {1,     2,       3,        5,        6,        7,   8,
                                 10,    12,      14,       24,       49,       255, 4094,
                                 65537, 1 << 23, 16777215, 16777217, INT32_MAX};

template <class Float, class Bits>
int64_t wrong_float_quotients(int32_t divisor) {
  const ElementDivisor divide(divisor);
  int64_t wrong = 0;
  const auto check = [&](Float magnitude) {
    for (const Float dividend : {magnitude, -magnitude}) {
      const Float wanted = dividend / static_cast<Float>(divisor);
      const Float got = divide(dividend);
      wrong += std::isnan(wanted) ? !std::isnan(got)
                                  : std::bit_cast<Bits>(got) != std::bit_cast<Bits>(wanted);
    }
  };
  using Limits = std::numeric_limits<Float>;
  for (const Float edge : {Float{0}, Limits::denorm_min(), Limits::min(), Limits::max(),
                           Limits::infinity(), Limits::quiet_NaN()}) {
    check(edge);
  }
  std::mt19937_64 random(divisor);
  for (int trial = 0; trial < 5000; ++trial) {
    check(std::bit_cast<Float>(static_cast<Bits>(random())));
    check(std::bit_cast<Float>(static_cast<Bits>(random()) >> (6 + trial % 24)));
    // For an even divisor, the quotient is halfway between two subnormals.
    check(static_cast<Float>((trial + 0.5) * divisor) * Limits::denorm_min());
  }
  return wrong;
}

template <class Integer>
int64_t wrong_integer_quotients(int32_t divisor, Integer least, Integer most) {
  const ElementDivisor divide(divisor);
  const auto by = static_cast<Integer>(divisor);
  int64_t wrong = 0;
  for (const Integer end : {least, most}) {
    for (int shift = 0; shift < static_cast<int>(8 * sizeof(Integer)); ++shift) {
      const Integer large = end >> shift;
      const Integer multiple = large / by * by;
      const Integer nearer_zero = multiple > 0 ? multiple - 1 : multiple + 1;
      for (const Integer dividend : {large, multiple, nearer_zero}) {
        wrong += divide(dividend) != dividend / by;
      }
    }
  }
  return wrong;
}

template <class Integer>
int64_t wrong_integer_quotients(int32_t divisor) {
  using Limits = std::numeric_limits<Integer>;
  return wrong_integer_quotients<Integer>(divisor, Limits::min(), Limits::max());
}

}  // namespace

TEST_CASE("multiplying by a reciprocal gives the bits of a division", "[kernels]") {
  for (const int32_t divisor : kDivisors) {
    CAPTURE(divisor);
    CHECK(wrong_float_quotients<float, uint32_t>(divisor) == 0);
    CHECK(wrong_float_quotients<double, uint64_t>(divisor) == 0);
    CHECK(wrong_integer_quotients<int32_t>(divisor) == 0);
    CHECK(wrong_integer_quotients<uint32_t>(divisor) == 0);
    CHECK(wrong_integer_quotients<int64_t>(divisor) == 0);
    CHECK(wrong_integer_quotients<uint64_t>(divisor) == 0);
    // The sums of `divisor` terms of 64 bits.
    using detail::Int128;
    CHECK(wrong_integer_quotients(divisor, Int128{INT64_MIN} * divisor,
                                  Int128{UINT64_MAX} * divisor) == 0);
  }
}

}  // namespace funcol::test
