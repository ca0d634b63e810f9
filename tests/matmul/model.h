// Products by plain loops, for results to be checked against.
#pragma once

#include <optional>

#include "support/array.h"

namespace funcol::test {

// Whole numbers from -3 to 3, so that sums of their products are exact.
Array small_numbers(const Shape& shape, int seed);
// Fractions of very different sizes.
Array fractions(const Shape& shape, int seed);

struct Problem {
  enum class Form { kMm, kLinear, kGrouped };

  Form form;
  Array input;
  Array weight;
  std::optional<Array> bias = {};
  Shape offsets = {};
};

// The result, and the gradients for `gradient`, which has its shape.
struct Solution {
  Array result;
  Array input;
  Array weight;
  Array bias;
};
Shape result_shape(const Problem& problem);
Solution solve(const Problem& problem, const Array& gradient);

// The library's result and gradients, for Tensor or DTensor.
template <class T>
struct Attempt {
  T result;
  ProductGradients<T> gradients;
};

template <class T>
Attempt<T> attempt(const Problem& problem, const T& x, const T& w, const std::optional<T>& b,
                   const T& g) {
  if (problem.form == Problem::Form::kGrouped) {
    return {ok(grouped_mm(x, w, problem.offsets)),
            ok(grouped_mm_adjoint(g, x, w, problem.offsets))};
  }
  if (problem.form == Problem::Form::kMm) {
    if (b) return {ok(addmm(*b, x, w)), ok(addmm_adjoint(g, *b, x, w))};
    return {ok(mm(x, w)), ok(mm_adjoint(g, x, w))};
  }
  if (b) return {ok(linear(x, w, *b)), ok(linear_adjoint(g, x, w, *b))};
  return {ok(linear(x, w)), ok(linear_adjoint(g, x, w))};
}

// The largest difference, over the largest magnitude that is expected.
double distance(const Tensor& got, const Tensor& expected);

}  // namespace funcol::test
