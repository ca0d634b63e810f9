#include "model.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "simulator/control.h"
#include "support/platform.h"

namespace funcol::test {
namespace {

Array filled(const Shape& shape, int seed, float (*draw)(std::mt19937&)) {
  Array array = pattern(shape, 0);
  std::mt19937 random(seed);
  for (float& value : array.values) value = draw(random);
  return array;
}

Array zeros_of(const Shape& shape) {
  return filled(shape, 0, [](std::mt19937& /*random*/) { return 0.0F; });
}

// Ties go to the even code.
float nearest_e4m3(float value) {
  static const std::vector<float> all = [] {
    std::vector<float> values(0x7f);
    for (int code = 0; code < 0x7f; ++code) {
      values[code] = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
    }
    return values;
  }();
  const float size = std::min(std::abs(value), all.back());
  const auto above = std::max<int64_t>(std::ranges::lower_bound(all, size) - all.begin(), 1);
  const float middle = (all[above - 1] + all[above]) / 2;
  const bool up = size > middle || (size == middle && above % 2 == 0);
  return std::copysign(all[up ? above : above - 1], value);
}

}  // namespace

Array small_numbers(const Shape& shape, int seed) {
  return filled(shape, seed,
                [](std::mt19937& random) { return static_cast<float>(random() % 7) - 3; });
}

Array fractions(const Shape& shape, int seed) {
  return filled(shape, seed, [](std::mt19937& random) {
    const float unit = static_cast<float>(random() % 20001) / 10000 - 1;
    return std::ldexp(unit, -static_cast<int>(random() % 6)) * 1.37F;
  });
}

Shape result_shape(const Problem& problem) {
  Shape shape = problem.input.shape;
  shape.back() = problem.form == Problem::Form::kLinear ? problem.weight.shape[0]
                                                        : problem.weight.shape.back();
  return shape;
}

Solution solve(const Problem& problem, const Array& gradient) {
  const Shape bias_shape = problem.bias ? problem.bias->shape : Shape();
  Solution solved{zeros_of(gradient.shape), zeros_of(problem.input.shape),
                  zeros_of(problem.weight.shape), zeros_of(bias_shape)};
  const int64_t inners = problem.input.shape.back();
  const int64_t columns = gradient.shape.back();
  for (int64_t at = 0; at < std::ssize(gradient.values); ++at) {
    const int64_t row = at / columns;
    const int64_t column = at % columns;
    const int64_t expert =
        problem.form == Problem::Form::kBatched
            ? row / gradient.shape[1]
            : std::ranges::upper_bound(problem.offsets, row) - problem.offsets.begin();
    if (problem.form == Problem::Form::kGrouped && expert == std::ssize(problem.offsets)) continue;
    for (int64_t inner = 0; inner < inners; ++inner) {
      const int64_t x = row * inners + inner;
      const int64_t w = problem.form == Problem::Form::kLinear
                            ? column * inners + inner
                            : (expert * inners + inner) * columns + column;
      solved.result.values[at] += problem.input.values[x] * problem.weight.values[w];
      solved.input.values[x] += gradient.values[at] * problem.weight.values[w];
      solved.weight.values[w] += gradient.values[at] * problem.input.values[x];
    }
    if (!problem.bias) continue;
    const int64_t width = bias_shape.empty() ? 1 : bias_shape.back();
    const int64_t b = (bias_shape.size() == 2 ? row % bias_shape[0] : 0) * width + column % width;
    solved.result.values[at] += problem.bias->values[b];
    solved.bias.values[b] += gradient.values[at];
  }
  return solved;
}

Array nearest_float8(Array array) {
  float largest = 0;
  for (const float value : array.values) largest = std::max(largest, std::abs(value));
  const float scale = 448 / largest;
  for (float& value : array.values) value = nearest_e4m3(value * scale) / scale;
  return array;
}

Array nearest_mxfp8(Array array, int dim) {
  int64_t stride = 1;
  for (size_t inner = dim + 1; inner < array.shape.size(); ++inner) stride *= array.shape[inner];
  for (int64_t first = 0; first < std::ssize(array.values); ++first) {
    const int64_t index = first / stride % array.shape[dim];
    if (index % 32 != 0) continue;
    const int64_t end = first + std::min<int64_t>(32, array.shape[dim] - index) * stride;
    float largest = 0;
    for (int64_t at = first; at < end; at += stride)
      largest = std::max(largest, std::abs(array.values[at]));
    const int exponent = largest == 0 ? 0 : std::ilogb(largest) - 8;
    for (int64_t at = first; at < end; at += stride) {
      array.values[at] =
          std::ldexp(nearest_e4m3(std::ldexp(array.values[at], -exponent)), exponent);
    }
  }
  return array;
}

double float8_tolerance() { return on_gpus() && Simulator::find() == nullptr ? 1e-3 : 1e-5; }

double distance(const Tensor& got, const Tensor& expected) {
  EXPECT(got.shape() == expected.shape());
  const std::vector<float> one = values_of<float>(got);
  const std::vector<float> other = values_of<float>(expected);
  double difference = 0;
  double magnitude = 1e-30;
  for (size_t at = 0; at < one.size(); ++at) {
    EXPECT(!std::isnan(one[at]));
    difference = std::max<double>(difference, std::abs(one[at] - other[at]));
    magnitude = std::max<double>(magnitude, std::abs(other[at]));
  }
  return difference / magnitude;
}

}  // namespace funcol::test
