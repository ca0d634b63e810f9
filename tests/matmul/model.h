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
  enum class Form { kMm, kLinear, kGrouped, kBatched };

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
T product_of(const Problem& problem, const T& x, const T& w, const std::optional<T>& b) {
  using enum Problem::Form;
  if (problem.form == kGrouped) return ok(grouped_mm(x, w, problem.offsets));
  if (problem.form == kBatched) return ok(bmm(x, w));
  if (problem.form == kMm) return ok(b ? addmm(*b, x, w) : mm(x, w));
  return ok(b ? linear(x, w, *b) : linear(x, w));
}

template <class T>
ProductGradients<T> gradients_of(const Problem& problem, const T& x, const T& w,
                                 const std::optional<T>& b, const T& g) {
  using enum Problem::Form;
  if (problem.form == kGrouped) return ok(grouped_mm_adjoint(g, x, w, problem.offsets));
  if (problem.form == kBatched) return ok(bmm_adjoint(g, x, w));
  if (problem.form == kMm) return ok(b ? addmm_adjoint(g, *b, x, w) : mm_adjoint(g, x, w));
  return ok(b ? linear_adjoint(g, x, w, *b) : linear_adjoint(g, x, w));
}

template <class T>
Attempt<T> attempt(const Problem& problem, const T& x, const T& w, const std::optional<T>& b,
                   const T& g) {
  return {product_of(problem, x, w, b), gradients_of(problem, x, w, b, g)};
}

// How far a float8_wrapper's product may be from the exact one of its codes. A GPU's float8 units
// keep fewer bits of their partial sums than float32 has. Another code would show as 1e-2.
double float8_tolerance();

// Each value as the nearest in float8 or in MXFP8 along `dim`, by a search of all codes.
Array nearest_float8(Array array);
Array nearest_mxfp8(Array array, int dim);

// The largest difference, over the largest magnitude that is expected.
double distance(const Tensor& got, const Tensor& expected);

}  // namespace funcol::test
