#include "workload/program/fold.h"

#include <algorithm>
#include <cmath>
#include <concepts>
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

template <class Integer>
using Widest = std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>;

// Wrapping at 64 bits leaves the low bits as wrapping at any narrower width would.
template <std::integral Wide>
Wide combine(Wide total, Wide term, ReduceOp op) {
  const auto left = static_cast<uint64_t>(total);
  const auto right = static_cast<uint64_t>(term);
  switch (op) {
    case ReduceOp::kProduct:
      return static_cast<Wide>(left * right);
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
      return static_cast<Wide>(left + right);
  }
}

// `widen` takes a Word to the type that accumulates, and `finish` takes the total back.
template <class Word, class Widen, class Finish>
Array fold_words(const std::vector<Array>& terms, ReduceOp op, Widen widen, Finish finish) {
  Array result = Array::zeros(terms[0].dtype, terms[0].shape);
  const auto read = [&](const Array& term, size_t offset) {
    Word word;
    std::memcpy(&word, &term.bytes[offset], sizeof(Word));
    return widen(word);
  };
  for (size_t offset = 0; offset < result.bytes.size(); offset += sizeof(Word)) {
    auto total = read(terms[0], offset);
    for (size_t next = 1; next < terms.size(); ++next) {
      total = combine(total, read(terms[next], offset), op);
    }
    const auto word = static_cast<Word>(finish(total));
    std::memcpy(&result.bytes[offset], &word, sizeof(Word));
  }
  return result;
}

// The mean of whole numbers, toward zero. Their quotients and remainders are summed apart, so that
// nothing overflows.
template <class Integer>
Array mean_of_integers(const std::vector<Array>& terms) {
  const auto count = static_cast<Widest<Integer>>(terms.size());
  Array result = Array::zeros(terms[0].dtype, terms[0].shape);
  for (size_t offset = 0; offset < result.bytes.size(); offset += sizeof(Integer)) {
    Widest<Integer> mean = 0;
    Widest<Integer> rest = 0;
    for (const Array& term : terms) {
      Integer value;
      std::memcpy(&value, &term.bytes[offset], sizeof(Integer));
      mean += value / count;
      rest += value % count;
    }
    mean += rest / count;
    rest %= count;
    if (mean > 0 && rest < 0) --mean;
    if (mean < 0 && rest > 0) ++mean;
    const auto word = static_cast<Integer>(mean);
    std::memcpy(&result.bytes[offset], &word, sizeof(Integer));
  }
  return result;
}

template <class Integer>
Array fold_integers(const std::vector<Array>& terms, ReduceOp op) {
  if (op == ReduceOp::kAvg) return mean_of_integers<Integer>(terms);
  return fold_words<Integer>(
      terms, op, [](Integer value) { return Widest<Integer>{value}; },
      [](auto total) { return total; });
}

// `divisor` is the number of terms for avg, and otherwise 1.
template <class Real>
Array fold_reals(const std::vector<Array>& terms, ReduceOp op, int64_t divisor) {
  return fold_words<Real>(
      terms, op, [](Real value) { return value; },
      [divisor](Real total) { return total / static_cast<Real>(divisor); });
}

template <DType Half>
Array fold_halves(const std::vector<Array>& terms, ReduceOp op, int64_t divisor) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = static_cast<float>(decode_float(bits, float_format(Half)));
    }
    return values;
  }();
  return fold_words<uint16_t>(
      terms, op, [](uint16_t bits) { return kValues[bits]; },
      [divisor](float total) {
        return encode_float(total / static_cast<float>(divisor), float_format(Half));
      });
}

}  // namespace

bool can_fold(DType dtype, ReduceOp op) {
  const bool bitwise = op == ReduceOp::kBitAnd || op == ReduceOp::kBitOr || op == ReduceOp::kBitXor;
  if (is_floating_point(dtype)) return is_real(dtype) && !bitwise;
  return dtype != DType::kBool || op != ReduceOp::kAvg;
}

bool order_matters(DType dtype, ReduceOp op) {
  return is_real(dtype) && op != ReduceOp::kMin && op != ReduceOp::kMax;
}

Array fold(const std::vector<Array>& terms, ReduceOp op) {
  const int64_t divisor = op == ReduceOp::kAvg ? std::ssize(terms) : 1;
  return detail::visit_dtype(terms[0].dtype, [&]<class T>(T) -> Array {
    if constexpr (std::is_same_v<T, bool>) {
      // On 0 and 1, the other ops are already logical ops.
      return fold_integers<uint8_t>(terms, op == ReduceOp::kSum ? ReduceOp::kBitOr : op);
    } else if constexpr (std::is_integral_v<T>) {
      return fold_integers<T>(terms, op);
    } else if constexpr (std::is_floating_point_v<T>) {
      return fold_reals<T>(terms, op, divisor);
    } else if constexpr (is_real(kDTypeOf<T>)) {
      static_assert(sizeof(T) == 2);
      return fold_halves<kDTypeOf<T>>(terms, op, divisor);
    } else {
      throw std::logic_error("fold was given a dtype that can_fold refuses");
    }
  });
}

}  // namespace funcol::tools
