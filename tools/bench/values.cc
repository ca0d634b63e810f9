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

int identity_of(const Trial& trial) {
  if (trial.op == ReduceOp::kProduct) return 1;
  if (trial.op != ReduceOp::kMin && trial.op != ReduceOp::kBitAnd) return 0;
  return trial.dtype == DType::kBool ? 1 : kAllSevenBits;
}

int contribution(const Trial& trial, Place place, int round) {
  const uint64_t bits = scramble(place, round);
  if (trial.dtype == DType::kBool) return static_cast<int>(bits % 2);
  if (trial.op == ReduceOp::kProduct) return static_cast<int>(1 + bits % 3);
  const bool adds = trial.op == ReduceOp::kSum || trial.op == ReduceOp::kAvg;
  if (!trial.native && adds && trial.dtype == DType::kFloat16) return static_cast<int>(bits % 2048);
  if (!trial.native && trial.op == ReduceOp::kAvg && !is_floating_point(trial.dtype)) {
    return static_cast<int>(bits % 128);
  }
  return static_cast<int>(bits % 32);
}

// The contributors at a position are the ranks from (index mod ranks) on.
int term(const Trial& trial, Place place, int round) {
  const int64_t turn = (place.rank + trial.ranks - place.index % trial.ranks) % trial.ranks;
  return turn < kContributors ? contribution(trial, place, round) : identity_of(trial);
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
double expected_reduction(const Trial& trial, int64_t index, int round) {
  int total = identity_of(trial);
  for (int turn = 0; turn < std::min(kContributors, trial.ranks); ++turn) {
    const int rank = static_cast<int>((index + turn) % trial.ranks);
    total = fold(trial.op, total, contribution(trial, {rank, index}, round));
  }
  if (trial.dtype == DType::kBool) return total != 0 ? 1 : 0;
  const int divisor = trial.op == ReduceOp::kAvg ? trial.ranks : 1;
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
double relative_tolerance(const Trial& trial) {
  const bool rounds_terms = trial.native && trial.op == ReduceOp::kAvg &&
                            !std::has_single_bit(static_cast<unsigned>(trial.ranks));
  return rounds_terms ? epsilon_of(trial.dtype) * (kContributors + 3) / 2 : 0;
}

int64_t count_wrong_reductions(const Trial& trial, int rank, int round, const std::byte* result) {
  const int64_t first = trial.traits().input_in_parts ? rank * trial.count : 0;
  const double tolerance = relative_tolerance(trial);
  int64_t wrong = 0;
  with_element_type(trial.dtype, [&]<class T>(T) {
    for (int64_t index = 0; index < trial.count; ++index) {
      const double expected = expected_reduction<T>(trial, first + index, round);
      const double error = std::abs(load_number<T>(result + index * sizeof(T)) - expected);
      wrong += error <= expected * tolerance ? 0 : 1;  // A NaN compares false.
    }
  });
  return wrong;
}

// Elements that are only moved may hold any bits.
uint64_t moved_bits(const Trial& trial, Place place, int round) {
  const uint64_t bits = scramble(place, round);
  return trial.dtype == DType::kBool ? bits % 2 * 0x0101010101010101 : bits;
}

Place origin_of(const Trial& trial, int rank, int64_t index) {
  const int part = static_cast<int>(index / trial.count);
  const int64_t offset = index % trial.count;
  switch (trial.collective) {
    case Collective::kAllToAll:
      return {part, rank * trial.count + offset};
    case Collective::kBroadcast:
      return {trial.root, offset};
    case Collective::kScatter:
      return {trial.root, rank * trial.count + offset};
    case Collective::kSendRecv:
      return {(rank + trial.ranks - 1) % trial.ranks, offset};
    default:
      return {part, offset};
  }
}

}  // namespace

void fill_input(const Trial& trial, int rank, int round, absl::Span<std::byte> input) {
  const int64_t count = trial.input_count();
  const bool reduces = trial.traits().reduces;
  with_element_type(trial.dtype, [&]<class T>(T) {
    for (int64_t index = 0; index < count; ++index) {
      if (reduces) {
        const T value = from_number<T>(term(trial, {rank, index}, round));
        std::memcpy(&input[index * sizeof(T)], &value, sizeof(T));
      } else {
        const uint64_t bits = moved_bits(trial, {rank, index}, round);
        std::memcpy(&input[index * sizeof(T)], &bits, sizeof(T));
      }
    }
  });
}

int64_t count_wrong(const Trial& trial, int rank, int round, absl::Span<const std::byte> result) {
  const int64_t count = trial.output_count();
  const int64_t size = element_size(trial.dtype);
  if (static_cast<int64_t>(result.size()) != count * size) return std::max<int64_t>(count, 1);
  if (trial.traits().reduces) return count_wrong_reductions(trial, rank, round, result.data());
  int64_t wrong = 0;
  for (int64_t index = 0; index < count; ++index) {
    const uint64_t bits = moved_bits(trial, origin_of(trial, rank, index), round);
    wrong += std::memcmp(&result[index * size], &bits, size) == 0 ? 0 : 1;
  }
  return wrong;
}

}  // namespace funcol::tools::bench
