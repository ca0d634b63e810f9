// Arithmetic on one rank's tensors, on their own device.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "funcol/tensor.h"
#include "funcol/wrapper.h"

namespace funcol::detail {

constexpr bool is_multipliable(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64;
}

// Whether a weight or a bias may go with an input of that dtype.
constexpr bool fits_input(DType weight, DType input) {
  return weight == input ||
         (input == DType::kFloat32 && (weight == DType::kFloat16 || weight == DType::kBFloat16));
}

// Also checks that the factors and the bounds fit each other.
absl::StatusOr<std::vector<int64_t>> shape_of_result(const Product& product);

// The product of the values as they are stored, as `dtype`. The shapes are those of a Product, and
// fit. Either side may be float8 codes, and `right` may be kMxfp8Blocks of [..., K / 32, N, 33].
absl::StatusOr<Tensor> multiply_stored(const Tensor& left, const Tensor& right, Dims bounds,
                                       DType dtype, Stream stream);

// `addend` is broadcast to the matrix `sum`.
absl::Status add_into(Tensor& sum, const Tensor& addend, Stream stream);
// Sums a matrix along `dim`, which stays with a length of 1.
absl::StatusOr<Tensor> sum_along(const Tensor& matrix, int dim, Stream stream);

}  // namespace funcol::detail
