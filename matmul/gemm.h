// One rank's product as raw memory, and what runs it on each device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "float8_format.h"

namespace funcol::detail {

// A batch of matrices. Strides are in elements, and for a BLAS one of the first two is 1.
// With kMxfp8Blocks, blocks run down the columns, and `row_stride` is from one block to the next.
struct Matrices {
  // The same matrices, without their first rows and columns.
  Matrices from(int64_t row, int64_t column, int64_t batch = 0) const {
    const int64_t rows = dtype == kMxfp8Blocks ? row / kBlockLength : row;
    Matrices rest = *this;
    rest.data +=
        (rows * row_stride + column * column_stride + batch * batch_stride) * element_size(dtype);
    return rest;
  }
  bool by_columns() const { return dtype == kMxfp8Blocks || column_stride != 1; }
  int64_t leading_stride() const { return by_columns() ? column_stride : row_stride; }

  const std::byte* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_stride = 0;
};

// out [batches, m, n], row-major, is left [batches, m, k] times right [batches, k, n]. No length is
// 0, and none is above INT_MAX.
struct Gemm {
  Gemm batch(int64_t index) const {
    Gemm one = *this;
    one.batches = 1;
    one.left = left.from(0, 0, index);
    one.right = right.from(0, 0, index);
    one.out += index * m * n * element_size(out_dtype);
    return one;
  }

  int64_t batches;
  int64_t m;
  int64_t n;
  int64_t k;
  Matrices left;
  Matrices right;
  std::byte* out;
  DType out_dtype;
};

}  // namespace funcol::detail
