#include "bench/values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "base/dtype_dispatch.h"
#include "workload/float_format.h"

namespace funcol::tools::bench {
namespace {

// At each position of a reduction, this many ranks give a small number and the rest the op's
// identity. Results then stay under 128, which every dtype holds exactly in any order of folding.
// Where funcol promises more than NCCL's arithmetic, the numbers are large enough to tell them
// apart.
constexpr int kContributors = 4;
constexpr int kAllSevenBits = 127;

// An element of some rank's input.
struct Place {
  int rank;
  int64_t index;
};

uint64_t scramble(Place place, int round) {
  uint64_t bits = static_cast<uint64_t>(place.index) + (static_cast<uint64_t>(place.rank) << 40) +
                  (static_cast<uint64_t>(round) << 52) + 1;
  for (int pass = 0; pass < 2; ++pass) {
    bits *= 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio.
    bits ^= bits >> 32;
  }
  return bits;
}

// As visit_dtype, but with bytes for bool, since a wrong result may hold any bits, and for float8,
// which has no arithmetic.
template <class Visit>
void with_element_type(DType dtype, Visit visit) {
  detail::visit_dtype(dtype, [&]<class T>(T) {
    visit(std::conditional_t < std::is_same_v<T, bool> || is_float8(kDTypeOf<T>), uint8_t, T > {});
  });
}

template <class T>
T from_number(int number) {
  if constexpr (std::is_class_v<T>) {
    return T::from(static_cast<float>(number));
  } else {
    return static_cast<T>(number);
  }
}

template <class T>
double load_number(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  if constexpr (std::is_class_v<T>) {
    return static_cast<float>(value);
  } else {
    return static_cast<double>(value);
  }
}

int identity_of(const SweepPoint& point) {
  if (point.op == ReduceOp::kProduct) return 1;
  if (point.op != ReduceOp::kMin && point.op != ReduceOp::kBitAnd) return 0;
  return point.dtype == DType::kBool ? 1 : kAllSevenBits;
}

int contribution(const SweepPoint& point, Place place, int round) {
  const uint64_t bits = scramble(place, round);
  if (point.dtype == DType::kBool) return static_cast<int>(bits % 2);
  if (point.op == ReduceOp::kProduct) return static_cast<int>(1 + bits % 3);
  const bool adds = point.op == ReduceOp::kSum || point.op == ReduceOp::kAvg;
  if (!point.native && adds && point.dtype == DType::kFloat16) return static_cast<int>(bits % 2048);
  if (!point.native && point.op == ReduceOp::kAvg && !is_floating_point(point.dtype)) {
    return static_cast<int>(bits % 128);
  }
  return static_cast<int>(bits % 32);
}

// The contributors at a position are the ranks from (index mod ranks) on.
int term(const SweepPoint& point, Place place, int round) {
  const int64_t turn = (place.rank + point.ranks - place.index % point.ranks) % point.ranks;
  return turn < kContributors ? contribution(point, place, round) : identity_of(point);
}

int fold(ReduceOp op, int left, int right) {
  switch (op) {
    case ReduceOp::kProduct:
      return left * right;
    case ReduceOp::kMin:
      return std::min(left, right);
    case ReduceOp::kMax:
      return std::max(left, right);
    case ReduceOp::kBitAnd:
      return left & right;
    case ReduceOp::kBitOr:
      return left | right;
    case ReduceOp::kBitXor:
      return left ^ right;
    default:
      return left + right;
  }
}

// The expected element, rounded once to a T.
template <class T>
double expected_reduction(const SweepPoint& point, int64_t index, int round) {
  int total = identity_of(point);
  for (int turn = 0; turn < std::min(kContributors, point.ranks); ++turn) {
    const int rank = static_cast<int>((index + turn) % point.ranks);
    total = fold(point.op, total, contribution(point, {rank, index}, round));
  }
  if (point.dtype == DType::kBool) return total != 0 ? 1 : 0;
  const int divisor = point.op == ReduceOp::kAvg ? point.ranks : 1;
  if constexpr (std::is_class_v<T>) {
    return static_cast<float>(T::from(static_cast<float>(total) / static_cast<float>(divisor)));
  } else {
    return static_cast<T>(static_cast<double>(total) / divisor);
  }
}

double epsilon_of(DType dtype) {
  return is_real(dtype) ? std::ldexp(1.0, -float_format(dtype).mantissa_bits) : 0;
}

// NCCL's average scales each term first. Terms then meet the roundings of 1/n, of the product and
// of three sums; the expected value is rounded once, and one more covers the errors' products.
double relative_tolerance(const SweepPoint& point) {
  const bool rounds_terms = point.native && point.op == ReduceOp::kAvg &&
                            !std::has_single_bit(static_cast<unsigned>(point.ranks));
  return rounds_terms ? epsilon_of(point.dtype) * (kContributors + 3) / 2 : 0;
}

int64_t count_wrong_reductions(const SweepPoint& point, int rank, int round,
                               const std::byte* result) {
  const int64_t first = point.input_in_parts() ? rank * point.count : 0;
  const double tolerance = relative_tolerance(point);
  int64_t wrong = 0;
  with_element_type(point.dtype, [&]<class T>(T) {
    for (int64_t index = 0; index < point.count; ++index) {
      const double expected = expected_reduction<T>(point, first + index, round);
      const double error = std::abs(load_number<T>(result + index * sizeof(T)) - expected);
      wrong += error <= expected * tolerance ? 0 : 1;  // A NaN compares false.
    }
  });
  return wrong;
}

// Elements that are only moved may hold any bits.
uint64_t moved_bits(const SweepPoint& point, Place place, int round) {
  const uint64_t bits = scramble(place, round);
  return point.dtype == DType::kBool ? bits % 2 * 0x0101010101010101 : bits;
}

Place origin_of(const SweepPoint& point, int rank, int64_t index) {
  const int part = static_cast<int>(index / point.count);
  const int64_t offset = index % point.count;
  switch (point.collective) {
    case Collective::kAllToAllSingle:
      return {part, rank * point.count + offset};
    case Collective::kBroadcast:
      return {point.root, offset};
    case Collective::kScatter:
      return {point.root, rank * point.count + offset};
    case Collective::kExchange:
      return {(rank + point.ranks - 1) % point.ranks, offset};
    default:
      return {part, offset};
  }
}

}  // namespace

void fill_input(const SweepPoint& point, int rank, int round, absl::Span<std::byte> input) {
  const int64_t count = point.input_count();
  const bool reduces = point.reduces();
  with_element_type(point.dtype, [&]<class T>(T) {
    for (int64_t index = 0; index < count; ++index) {
      if (reduces) {
        const T value = from_number<T>(term(point, {rank, index}, round));
        std::memcpy(&input[index * sizeof(T)], &value, sizeof(T));
      } else {
        const uint64_t bits = moved_bits(point, {rank, index}, round);
        std::memcpy(&input[index * sizeof(T)], &bits, sizeof(T));
      }
    }
  });
}

int64_t count_wrong(const SweepPoint& point, int rank, int round,
                    absl::Span<const std::byte> result) {
  const int64_t count = point.output_count();
  const int64_t size = element_size(point.dtype);
  if (static_cast<int64_t>(result.size()) != count * size) return std::max<int64_t>(count, 1);
  if (point.reduces()) return count_wrong_reductions(point, rank, round, result.data());
  int64_t wrong = 0;
  for (int64_t index = 0; index < count; ++index) {
    const uint64_t bits = moved_bits(point, origin_of(point, rank, index), round);
    wrong += std::memcmp(&result[index * size], &bits, size) == 0 ? 0 : 1;
  }
  return wrong;
}

}  // namespace funcol::tools::bench
