// What the simulated cuBLAS and cuBLASLt share. Matrices are column-major, and a handle belongs to
// the device on which it was made.
#pragma once

#include <cublas_v2.h>

#include "device_memory.h"
#include "driver.h"

namespace funcol::simulator {

struct BlasHandle {
  int device;
  CUstream stream;
};

// A matrix as stored, before any transpose.
struct StoredMatrix {
  size_t element() const;
  size_t offset(int row, int column) const {
    return (row + size_t{1} * column * stride) * element();
  }
  Span span() const { return {address, offset(rows, columns - 1)}; }

  uint64_t address;
  cudaDataType type;
  int rows;
  int columns;
  int stride;
};

// `out` becomes `alpha` times the scales times the product.
struct BlasProduct {
  StoredMatrix left;
  bool turns_left;
  StoredMatrix right;
  bool turns_right;
  StoredMatrix out;
  double alpha;
  // Each is a float on the device, or 0 for none.
  uint64_t scales[2] = {};
};

cublasStatus_t enqueue_product(const char* call, const BlasHandle& handle, CUstream stream,
                               const BlasProduct& product);

}  // namespace funcol::simulator
