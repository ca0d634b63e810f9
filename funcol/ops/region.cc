#include "ops/region.h"

#include <algorithm>
#include <utility>

namespace funcol::detail {
namespace {

// As Overlap, along one dim.
struct SharedRun {
  Interval in_left;
  Interval in_right;
};

absl::InlinedVector<SharedRun, 1> shared_runs(const Indices& left, const Indices& right) {
  absl::InlinedVector<SharedRun, 1> runs;
  // The local index at which each side's current interval begins.
  int64_t left_start = 0;
  int64_t right_start = 0;
  for (size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    const int64_t begin = std::max(left[i].begin, right[j].begin);
    const int64_t length = std::min(left[i].end, right[j].end) - begin;
    if (length > 0) {
      const int64_t in_left = left_start + (begin - left[i].begin);
      const int64_t in_right = right_start + (begin - right[j].begin);
      if (runs.empty() || runs.back().in_left.end != in_left ||
          runs.back().in_right.end != in_right) {
        runs.push_back({{in_left, in_left}, {in_right, in_right}});
      }
      runs.back().in_left.end += length;
      runs.back().in_right.end += length;
    }
    if (left[i].end <= right[j].end) {
      left_start += left[i++].length();
    } else {
      right_start += right[j++].length();
    }
  }
  return runs;
}

}  // namespace

Box whole_box(Dims shape) {
  Box box;
  for (const int64_t length : shape) box.push_back({0, length});
  return box;
}

DimVector shape_of(const Box& box) {
  DimVector shape;
  for (const Interval& interval : box) shape.push_back(interval.length());
  return shape;
}

int64_t volume(const Box& box) {
  int64_t elements = 1;
  for (const Interval& interval : box) elements *= interval.length();
  return elements;
}

Box intersect(const Box& left, const Box& right) {
  Box common = left;
  for (size_t dim = 0; dim < left.size(); ++dim) {
    common[dim].begin = std::clamp(right[dim].begin, left[dim].begin, left[dim].end);
    common[dim].end = std::clamp(right[dim].end, common[dim].begin, left[dim].end);
  }
  return common;
}

View box_view(const TensorState& tensor, const Box& box) {
  const int64_t element = element_size(tensor.dtype);
  View view = View::contiguous(tensor.data, element);
  view.memory = tensor.memory.get();
  int64_t first = 0;
  for (int dim = tensor.ndim() - 1; dim >= 0; --dim) {
    view.repeat(box[dim].length(), tensor.strides[dim] * element);
    first += box[dim].begin * tensor.strides[dim];
  }
  if (view.bytes > 0) view.offset = first * element;
  return view;
}

int64_t count_of(const Indices& indices) {
  int64_t count = 0;
  for (const Interval& interval : indices) count += interval.length();
  return count;
}

Region region_of(const Box& box) {
  Region region;
  for (const Interval& interval : box) region.push_back({interval});
  return region;
}

DimVector shape_of(const Region& region) {
  DimVector shape;
  for (const Indices& indices : region) shape.push_back(count_of(indices));
  return shape;
}

std::optional<Box> as_box(const Region& region) {
  Box box;
  for (const Indices& indices : region) {
    if (indices.size() != 1) return std::nullopt;
    box.push_back(indices.front());
  }
  return box;
}

absl::InlinedVector<Overlap, 1> overlaps(const Region& left, const Region& right) {
  absl::InlinedVector<Overlap, 1> found(1);
  for (size_t dim = 0; dim < left.size() && !found.empty(); ++dim) {
    const auto runs = shared_runs(left[dim], right[dim]);
    for (const Overlap& outer : std::exchange(found, {})) {
      for (const SharedRun& run : runs) {
        Overlap& overlap = found.emplace_back(outer);
        overlap.in_left.push_back(run.in_left);
        overlap.in_right.push_back(run.in_right);
      }
    }
  }
  return found;
}

}  // namespace funcol::detail
