// Parts of the matrix that the benchmarks of DTensor move.
#pragma once

#include <cstdint>
#include <cstring>

#include "base/arithmetic.h"
#include "common/device_stream.h"
#include "workload/program/fill.h"

namespace funcol::tools::bench {

inline constexpr DType kMatrixDType = DType::kFloat32;

// About 4,096 columns, and as many rows as fit in `bytes`. Both are multiples of `ranks`.
inline int64_t columns_for(int ranks) { return detail::round_up(4096, ranks); }
inline int64_t rows_for(int64_t bytes, int ranks) {
  return bytes / element_size(kMatrixDType) / columns_for(ranks) / ranks * ranks;
}
inline int64_t least_matrix_bytes(int ranks) {
  return ranks * columns_for(ranks) * element_size(kMatrixDType);
}

// A rank's part of the global matrix.
struct Window {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  // After each `run` of rows, the window leaves out `gap` rows of the matrix.
  int64_t run = 1;
  int64_t gap = 0;

  Shape shape() const { return {rows, columns}; }
  int64_t bytes() const { return rows * columns * element_size(kMatrixDType); }

  // The elements' bits differ with `round`.
  Bytes values(int round) const {
    Bytes values(bytes());
    for (int64_t row = 0; row < rows; ++row) {
      const uint64_t seed = split_mix(round, first_row + row + row / run * gap);
      for (int64_t column = 0; column < columns; ++column) {
        const auto bits = static_cast<uint32_t>(split_mix(seed, first_column + column));
        std::memcpy(&values[(row * columns + column) * sizeof bits], &bits, sizeof bits);
      }
    }
    return values;
  }
};

}  // namespace funcol::tools::bench
