// Arithmetic on one rank's tensors, all of it by a BLAS.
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

// Also checks that the factors and the bounds fit each other.
absl::StatusOr<std::vector<int64_t>> shape_of_result(const Product& product);

// `addend` is broadcast to the matrix `sum`.
absl::Status add_into(Tensor& sum, const Tensor& addend, Stream stream);
// Sums a matrix along `dim`, which stays with a length of 1.
absl::StatusOr<Tensor> sum_along(const Tensor& matrix, int dim, Stream stream);

// out [m, n], row-major, is or gains left [m, k] times right [k, n]. No length is 0.
struct Gemm {
  struct Matrix {
    const void* data;
    // The matrix is stored a column at a time.
    bool transposed;
    // From one row, or else column, to the next.
    int stride;
  };

  DType dtype;
  int m;
  int n;
  int k;
  Matrix left;
  Matrix right;
  void* out;
  bool adds;
};

// For float32 and float64.
void run_on_host(const Gemm& gemm);
absl::Status run_on_gpu(const Gemm& gemm, Device gpu, Stream stream);

}  // namespace funcol::detail
