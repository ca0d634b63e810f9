#include "workload/program/fold.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <functional>
#include <stdexcept>
#include <type_traits>

#include "workload/float_format.h"

namespace funcol::tools {
namespace {

template <std::floating_point Real>
Real combine(Real total, Real term, ReduceOp op) {
  switch (op) {
    case ReduceOp::kProduct:
      return total * term;
    // A comparison with NaN is false, so a NaN total stays; so does the earlier of equal terms.
    case ReduceOp::kMin:
      return term < total || std::isnan(term) ? term : total;
    case ReduceOp::kMax:
      return term > total || std::isnan(term) ? term : total;
    default:
      return total + term;
  }
}

// A sum of 64-bit terms is exact in 128 bits, as an average needs. A product wraps at 64 bits,
// which leaves the low bits as wrapping at any narrower width would.
absl::int128 combine(absl::int128 total, absl::int128 term, ReduceOp op) {
  switch (op) {
    case ReduceOp::kProduct:
      return static_cast<uint64_t>(total) * static_cast<uint64_t>(term);
    case ReduceOp::kMin:
      return std::min(total, term);
    case ReduceOp::kMax:
      return std::max(total, term);
    case ReduceOp::kBitAnd:
      return total & term;
    case ReduceOp::kBitOr:
      return total | term;
    case ReduceOp::kBitXor:
      return total ^ term;
    default:
      return total + term;
  }
}

// Accumulates each element's Words in a Total. `decode` and `encode` stand in for a plain cast.
template <class Word, class Total, class Decode = std::identity, class Encode = std::identity>
Array fold_as(const std::vector<Array>& terms, ReduceOp op, int64_t ranks, Decode decode = {},
              Encode encode = {}) {
  Array result = Array::zeros(terms[0].dtype, terms[0].shape);
  const auto read = [&](const Array& term, size_t offset) -> Total {
    Word word;
    std::memcpy(&word, &term.bytes[offset], sizeof(Word));
    return decode(word);
  };
  for (size_t offset = 0; offset < result.bytes.size(); offset += sizeof(Word)) {
    Total total = read(terms[0], offset);
    for (size_t next = 1; next < terms.size(); ++next) {
      total = combine(total, read(terms[next], offset), op);
    }
    if (op == ReduceOp::kAvg) total /= static_cast<Total>(ranks);
    const auto word = static_cast<Word>(encode(total));
    std::memcpy(&result.bytes[offset], &word, sizeof(Word));
  }
  return result;
}

template <DType Half>
Array fold_halves(const std::vector<Array>& terms, ReduceOp op, int64_t ranks) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = static_cast<float>(decode_float(bits, float_format(Half)));
    }
    return values;
  }();
  return fold_as<uint16_t, float>(
      terms, op, ranks, [](uint16_t bits) { return kValues[bits]; },
      [](float total) { return encode_float(total, float_format(Half)); });
}

template <std::floating_point Real>
Array multiply_complex(const std::vector<Array>& terms) {
  Array result = terms[0];
  for (size_t offset = 0; offset < result.bytes.size(); offset += 2 * sizeof(Real)) {
    std::array<Real, 2> total;
    std::memcpy(&total, &result.bytes[offset], sizeof(total));
    for (size_t next = 1; next < terms.size(); ++next) {
      std::array<Real, 2> term;
      std::memcpy(&term, &terms[next].bytes[offset], sizeof(term));
      const auto product = [&](int left, int right) -> Real {
        // Volatile, since GCC's vectoriser fuses complex products despite -ffp-contract=off.
        const volatile Real rounded = total[left] * term[right];
        return rounded;
      };
      total = {product(0, 0) - product(1, 1), product(0, 1) + product(1, 0)};
    }
    std::memcpy(&result.bytes[offset], &total, sizeof(total));
  }
  return result;
}

}  // namespace

bool can_fold(DType dtype, ReduceOp op) {
  const bool bitwise = op == ReduceOp::kBitAnd || op == ReduceOp::kBitOr || op == ReduceOp::kBitXor;
  if (is_complex(dtype)) return !bitwise && op != ReduceOp::kMin && op != ReduceOp::kMax;
  if (is_floating_point(dtype)) return is_real(dtype) && !bitwise;
  return dtype != DType::kBool || op != ReduceOp::kAvg;
}

bool order_matters(DType dtype, ReduceOp op) {
  return is_inexact(dtype) && op != ReduceOp::kMin && op != ReduceOp::kMax;
}

Array fold(const std::vector<Array>& terms, ReduceOp op, std::optional<int64_t> ranks) {
  const int64_t count = ranks.value_or(std::ssize(terms));
  return detail::visit_dtype(terms[0].dtype, [&]<class T>(T) -> Array {
    if constexpr (std::is_same_v<T, bool>) {
      // On 0 and 1, the other ops are already logical ops.
      const ReduceOp logical = op == ReduceOp::kSum ? ReduceOp::kBitOr : op;
      return fold_as<uint8_t, absl::int128>(terms, logical, count);
    } else if constexpr (std::is_integral_v<T>) {
      return fold_as<T, absl::int128>(terms, op, count);
    } else if constexpr (std::is_floating_point_v<T>) {
      return fold_as<T, T>(terms, op, count);
    } else if constexpr (is_real(kDTypeOf<T>)) {
      static_assert(sizeof(T) == 2);
      return fold_halves<kDTypeOf<T>>(terms, op, count);
    } else if constexpr (is_complex(kDTypeOf<T>)) {
      using Real = decltype(T::real);
      if (op == ReduceOp::kProduct) return multiply_complex<Real>(terms);
      return fold_as<Real, Real>(terms, op, count);
    } else {
      throw std::logic_error("fold was given a dtype that can_fold refuses");
    }
  });
}

Array premultiplied(Array input, double factor) {
  const FloatFormat format = float_format(input.dtype);
  const bool doubles = scalar_dtype(input.dtype) == DType::kFloat64;
  for (int64_t index = 0, count = input.scalar_count(); index < count; ++index) {
    const double value = decode_float(input.bits(index), format);
    const double scaled =
        doubles ? value * factor : static_cast<float>(value) * static_cast<float>(factor);
    input.set_bits(index, encode_float(scaled, format));
  }
  return input;
}

}  // namespace funcol::tools
