// Runs the collectives on one input, and checks their results against the serial model.
#pragma once

#include <cstdint>
#include <vector>

#include "support/array.h"

namespace funcol::test {

// Rows and columns that both divide among `ranks`, with at least `count` elements.
inline Shape divisible_shape(int64_t count, int ranks) {
  const int64_t rows = count < 100 ? ranks : 3 * ranks;
  return {rows, (count / rows / ranks + 1) * ranks};
}

// For `x` as every rank's input to one of the checks below.
struct Inputs {
  const ProcessGroup& group;
  // Each rank's values, with a divisible shape.
  const std::vector<Array>& all;
  Tensor x;
  int rank = group.rank();
  int size = group.size();
  int root = size - 1;

  Array my_chunk(const Array& array, int dim) const { return chunk(array, dim, rank, size); }

  std::vector<Tensor> row_chunks() const {
    const int64_t rows = x.shape()[0] / size;
    std::vector<Tensor> chunks(size);
    for (int peer = 0; peer < size; ++peer) chunks[peer] = ok(x.narrow(0, peer * rows, rows));
    return chunks;
  }

  void expect_on_root(const Tensor& result, const Array& expected,
                      SourceLocation where = SourceLocation::current()) const {
    if (rank == root) return expect_tensor(result, expected, where);
    expect(result.is_meta() && shape_of(result.shape()) == expected.shape &&
               result.dtype() == DType::kFloat32,
           "a meta tensor like the root's result", where);
  }
};

void check_reductions(const Inputs& in);
void check_gathers_and_scatters(const Inputs& in);
void check_exchanges(const Inputs& in);
void check_coalesced(const Inputs& in);
// All four, and that the input has not changed.
void check_every_collective(const Inputs& in);

}  // namespace funcol::test
