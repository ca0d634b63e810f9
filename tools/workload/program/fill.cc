#include "workload/program/fill.h"

#include <vector>

#include "workload/float_format.h"

namespace funcol::tools {
namespace {

// Turns random bits into an element; the caller keeps as many low bits as the dtype has.
class Rule {
 public:
  Rule(DType dtype, Fill fill)
      : fill_(fill),
        real_(is_real(dtype)),
        format_(real_ ? float_format(dtype) : FloatFormat{}),
        top_bit_(uint64_t{1} << (8 * element_size(dtype) - 1)),
        edges_(real_ ? float_edges() : std::vector<uint64_t>{0, 1, top_bit_ - 2, top_bit_ - 1}) {}

  uint64_t operator()(uint64_t random) const {
    switch (fill_) {
      case Fill::kSparse:
        return sparse(random);
      case Fill::kDense:
        return ~sparse(random);
      case Fill::kModerate:
        return real_ ? with_exponent(random, -4, 8) : random | 1;
      case Fill::kEdges:
        return (random & top_bit_) | edges_[random & (edges_.size() - 1)];
      case Fill::kZeros:
        return random & top_bit_;
      case Fill::kAddends:
        return real_ ? addend(random) : random;
      case Fill::kFactors:
        return real_ ? factor(random) : random | 1;
      case Fill::kLarge:
        // In float16 such values are whole, and sum exactly in float32, while a sum that is kept in
        // float16 rounds or overflows on the way.
        return real_ ? with_exponent(random, 10, 6) : random;
      default:
        return random;
    }
  }

 private:
  static uint64_t sparse(uint64_t random) {
    return random & split_mix(random, 0) & split_mix(random, 1);
  }

  std::vector<uint64_t> float_edges() const {
    const uint64_t one = format_.one();
    const uint64_t up = one + 1;
    const uint64_t inf = format_.infinity();
    const uint64_t max = inf - 1;
    const uint64_t subnormal = format_.mantissa_mask();
    return {0, 0, 0, 0, 1, 1, one, one, up, up, max, max, max, inf, subnormal, format_.quiet_nan()};
  }

  // A random sign and mantissa, and one of `count` exponents from `lowest` up.
  uint64_t with_exponent(uint64_t random, int lowest, int count) const {
    const uint64_t exponent = format_.bias() + lowest + (random >> format_.mantissa_bits) % count;
    return (random & (top_bit_ | format_.mantissa_mask())) | exponent << format_.mantissa_bits;
  }

  // Whole and positive, with four of the significand's bits left for carries.
  uint64_t addend(uint64_t random) const {
    const uint64_t largest = uint64_t{1} << (format_.mantissa_bits - 3);
    return encode_float(static_cast<double>(1 + random % largest), format_);
  }

  // A half, 1 or 2, of either sign.
  uint64_t factor(uint64_t random) const {
    return (random & top_bit_) | (format_.bias() - 1 + random % 3) << format_.mantissa_bits;
  }

  Fill fill_;
  bool real_;
  FloatFormat format_;
  uint64_t top_bit_;
  // A power of two in length.
  std::vector<uint64_t> edges_;
};

// 2 + i times a power of i, and times 1 or a half. No part of a product of these is zero, whose
// sign would depend on the order.
void write_complex_factors(Array& array, uint32_t seed) {
  constexpr double kParts[] = {2, 1, -1, 2, -2, -1, 1, -2};
  for (int64_t index = 0, count = array.scalar_count(); index < count; ++index) {
    const uint64_t random = split_mix(seed, index / 2);
    const double part = kParts[random % 4 * 2 + index % 2] / ((random & 4) != 0 ? 2 : 1);
    array.set_bits(index, encode_float(part, float_format(array.dtype)));
  }
}

Array repeat_along(const Array& slice, const Shape& shape, int axis) {
  Array result = Array::zeros(slice.dtype, shape);
  if (result.bytes.empty()) return result;
  const int64_t run = product(Dims(shape).subspan(axis + 1)) * element_size(slice.dtype);
  std::byte* out = result.bytes.data();
  for (int64_t start = 0; start < std::ssize(slice.bytes); start += run) {
    for (int64_t copy = 0; copy < shape[axis]; ++copy, out += run) {
      std::memcpy(out, &slice.bytes[start], run);
    }
  }
  return result;
}

}  // namespace

Array filled(DType dtype, const Shape& shape, Fill fill, uint32_t seed) {
  Array array = Array::zeros(dtype, shape);
  if (is_complex(dtype) && fill == Fill::kFactors) {
    write_complex_factors(array, seed);
    return array;
  }
  const Rule rule(scalar_dtype(dtype), fill);
  const uint64_t mask = dtype == DType::kBool ? 1 : ~uint64_t{0};
  detail::visit_word(scalar_dtype(dtype), [&]<class Word>(Word) {
    std::byte* out = array.bytes.data();
    for (int64_t index = 0, count = array.scalar_count(); index < count;
         ++index, out += sizeof(Word)) {
      const auto word = static_cast<Word>(rule(split_mix(seed, index)) & mask);
      std::memcpy(out, &word, sizeof(Word));
    }
  });
  return array;
}

Array stored_values(const Input& input, Damage damage) {
  Array values =
      input.data ? *input.data : filled(input.dtype, input.stored_shape(), input.fill, input.seed);
  if (damage == Damage::kApplied && input.corrupt) {
    const int64_t index = *input.corrupt * scalars_in(input.dtype);
    values.set_bits(index, values.bits(index) ^ 1);
  }
  return values;
}

Array input_values(const Input& input, Damage damage) {
  Array stored = stored_values(input, damage);
  if (input.layout != Layout::kExpanded) return stored;
  return repeat_along(stored, input.shape, input.axis);
}

}  // namespace funcol::tools
