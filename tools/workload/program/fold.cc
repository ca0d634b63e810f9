#include "workload/program/fold.h"

#include <algorithm>
#include <cmath>
#include <concepts>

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

// Wrapping at 64 bits leaves the low bits as wrapping at any narrower width would.
int64_t combine(int64_t total, int64_t term, ReduceOp op) {
  const auto left = static_cast<uint64_t>(total);
  const auto right = static_cast<uint64_t>(term);
  switch (op) {
    case ReduceOp::kProduct:
      return static_cast<int64_t>(left * right);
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
      return static_cast<int64_t>(left + right);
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
  const int64_t count = std::ssize(terms);
  Array result = Array::zeros(terms[0].dtype, terms[0].shape);
  for (size_t offset = 0; offset < result.bytes.size(); offset += sizeof(Integer)) {
    int64_t mean = 0;
    int64_t rest = 0;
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
      terms, op, [](Integer value) { return int64_t{value}; }, [](int64_t total) { return total; });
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
  switch (terms[0].dtype) {
    case DType::kBool:
      // On 0 and 1, the other ops are already the logical ones.
      return fold_integers<uint8_t>(terms, op == ReduceOp::kSum ? ReduceOp::kBitOr : op);
    case DType::kInt8:
      return fold_integers<int8_t>(terms, op);
    case DType::kInt32:
      return fold_integers<int32_t>(terms, op);
    case DType::kInt64:
      return fold_integers<int64_t>(terms, op);
    case DType::kFloat16:
      return fold_halves<DType::kFloat16>(terms, op, divisor);
    case DType::kBFloat16:
      return fold_halves<DType::kBFloat16>(terms, op, divisor);
    case DType::kFloat32:
      return fold_reals<float>(terms, op, divisor);
    case DType::kFloat64:
      return fold_reals<double>(terms, op, divisor);
    default:
      return fold_integers<uint8_t>(terms, op);
  }
}

}  // namespace funcol::tools
