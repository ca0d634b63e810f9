// How a saved tensor is cut into pieces, and a box into chunks.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <vector>

#include "ops/region.h"

namespace funcol::detail::checkpoint {

// Each dim is cut at some indices, and the pieces are the cells between the cuts, in row-major
// order. So the pieces cover the tensor once, whatever the numbers are.
struct Grid {
  static Grid whole(Dims shape);

  // Whether the bounds are as described below, and make at most kMostPieces.
  absl::Status check() const;
  std::vector<int64_t> shape() const;
  int64_t piece_count() const;
  // Visits each piece that has elements in `box`, until `visit` fails.
  absl::Status for_each_piece(
      const Box& box, absl::FunctionRef<absl::Status(int64_t index, const Box& piece)> visit) const;

  friend auto operator<=>(const Grid&, const Grid&) = default;

  // For each dim, ascending indices from 0 to its length; {0, 0} for an empty dim.
  std::vector<std::vector<int64_t>> bounds;
};

// Cuts `box` into boxes of at most `most_elements`, which follow each other in its row-major order.
absl::Status for_each_chunk(const Box& box, int64_t most_elements,
                            absl::FunctionRef<absl::Status(const Box& chunk)> visit);

// `box`, moved as far as from the first corner of `from` to that of `to`.
Box shifted(Box box, const Box& from, const Box& to);

}  // namespace funcol::detail::checkpoint
