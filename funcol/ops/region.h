// Sets of a tensor's indices.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>

#include "tensor/tensor_state.h"

namespace funcol::detail {

struct Interval {
  int64_t length() const { return end - begin; }
  bool covers(const Interval& other) const { return begin <= other.begin && other.end <= end; }
  friend bool operator==(const Interval&, const Interval&) = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// An interval for each dim.
using Box = absl::InlinedVector<Interval, 4>;

Box whole_box(Dims shape);
DimVector shape_of(const Box& box);
int64_t volume(const Box& box);
Box intersect(const Box& left, const Box& right);
// The elements of `tensor` in `box`, row-major.
View box_view(const TensorState& tensor, const Box& box);

// Indices of one dim, as ascending intervals with gaps between them. No indices are one empty
// interval.
using Indices = absl::InlinedVector<Interval, 1>;

int64_t count_of(const Indices& indices);

// The part of a global tensor that a rank holds: each element whose indices are all listed. The
// rank stores them with no gaps, and its local indices count them so.
using Region = absl::InlinedVector<Indices, 4>;

Region region_of(const Box& box);
DimVector shape_of(const Region& region);
// Empty unless the region is one box.
std::optional<Box> as_box(const Region& region);

// Elements that two regions share, in the local indices of each.
struct Overlap {
  Box in_left;
  Box in_right;
};

// All that the regions share, in as few boxes as will do. None is empty, and swapping the regions
// does not change their order.
absl::InlinedVector<Overlap, 1> overlaps(const Region& left, const Region& right);

}  // namespace funcol::detail
