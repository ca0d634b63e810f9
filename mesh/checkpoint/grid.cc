#include "checkpoint/grid.h"

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/status.h"
#include "checkpoint/format_limits.h"

namespace funcol::detail::checkpoint {
namespace {

// Visits each index of a box that is not empty, in row-major order.
absl::Status for_each_index(const Box& box, absl::FunctionRef<absl::Status(Dims index)> visit) {
  DimVector index;
  for (const Interval& interval : box) index.push_back(interval.begin);
  while (true) {
    FUNCOL_RETURN_IF_ERROR(visit(index));
    size_t dim = box.size();
    for (; dim > 0 && ++index[dim - 1] == box[dim - 1].end; --dim) {
      index[dim - 1] = box[dim - 1].begin;
    }
    if (dim == 0) return absl::OkStatus();
  }
}

}  // namespace

Grid Grid::whole(Dims shape) {
  Grid grid;
  for (const int64_t length : shape) grid.bounds.push_back({0, length});
  return grid;
}

absl::Status Grid::check() const {
  int64_t pieces = 1;
  for (const std::vector<int64_t>& cuts : bounds) {
    if (cuts.size() < 2 || cuts.front() != 0 ||
        (cuts.size() > 2 && std::ranges::adjacent_find(cuts, std::greater_equal()) != cuts.end())) {
      return invalid("a grid's bounds do not ascend from 0");
    }
    pieces *= std::ssize(cuts) - 1;
    if (pieces > kMostPieces) return invalid("a tensor has over ", kMostPieces, " pieces");
  }
  return absl::OkStatus();
}

std::vector<int64_t> Grid::shape() const {
  std::vector<int64_t> lengths;
  lengths.reserve(bounds.size());
  for (const std::vector<int64_t>& cuts : bounds) lengths.push_back(cuts.back());
  return lengths;
}

int64_t Grid::piece_count() const {
  int64_t pieces = 1;
  for (const std::vector<int64_t>& cuts : bounds) pieces *= std::ssize(cuts) - 1;
  return pieces;
}

absl::Status Grid::for_each_piece(
    const Box& box, absl::FunctionRef<absl::Status(int64_t index, const Box& piece)> visit) const {
  if (volume(box) == 0) return absl::OkStatus();
  Box cells;
  for (size_t dim = 0; dim < box.size(); ++dim) {
    const std::vector<int64_t>& cuts = bounds[dim];
    cells.push_back({std::ranges::upper_bound(cuts, box[dim].begin) - cuts.begin() - 1,
                     std::ranges::lower_bound(cuts, box[dim].end) - cuts.begin()});
  }
  Box piece = box;
  return for_each_index(cells, [&](Dims cell) {
    int64_t index = 0;
    for (size_t dim = 0; dim < cell.size(); ++dim) {
      index = index * (std::ssize(bounds[dim]) - 1) + cell[dim];
      piece[dim] = {bounds[dim][cell[dim]], bounds[dim][cell[dim] + 1]};
    }
    return visit(index, piece);
  });
}

absl::Status for_each_chunk(const Box& box, int64_t most_elements,
                            absl::FunctionRef<absl::Status(const Box& chunk)> visit) {
  if (volume(box) == 0) return absl::OkStatus();
  // A chunk has whole inner dims, a range of the next dim, and one index of each outer dim.
  DimVector steps(box.size());
  Box counts(box.size());
  int64_t room = most_elements;
  for (size_t dim = box.size(); dim-- > 0;) {
    steps[dim] = std::clamp<int64_t>(room, 1, box[dim].length());
    counts[dim] = {0, divide_up(box[dim].length(), steps[dim])};
    room /= box[dim].length();
  }
  Box chunk = box;
  return for_each_index(counts, [&](Dims index) {
    for (size_t dim = 0; dim < index.size(); ++dim) {
      const int64_t begin = box[dim].begin + index[dim] * steps[dim];
      chunk[dim] = {begin, begin + std::min(steps[dim], box[dim].end - begin)};
    }
    return visit(chunk);
  });
}

Box shifted(Box box, const Box& from, const Box& to) {
  for (size_t dim = 0; dim < box.size(); ++dim) {
    const int64_t distance = to[dim].begin - from[dim].begin;
    box[dim] = {box[dim].begin + distance, box[dim].end + distance};
  }
  return box;
}

}  // namespace funcol::detail::checkpoint
