#include "ops/block_move.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace funcol::detail {
namespace {

std::optional<Progression> find_progression(absl::Span<const Box> boxes) {
  if (boxes.size() < 2) return std::nullopt;
  const Box& first = boxes.front();
  const auto differs = std::mismatch(first.begin(), first.end(), boxes[1].begin()).first;
  if (differs == first.end()) return std::nullopt;
  const auto dim = static_cast<int>(differs - first.begin());
  const int64_t step = boxes[1][dim].begin - first[dim].begin;
  Box expected = first;
  for (const Box& box : boxes) {
    if (box != expected) return std::nullopt;
    expected[dim].begin += step;
    expected[dim].end += step;
  }
  return Progression{dim, step};
}

// Whether `outer`'s boxes, which progress along another dim, span all of `inner`'s along `dim`.
bool spans(absl::Span<const Box> outer, absl::Span<const Box> inner, int dim) {
  return outer.front()[dim].covers(inner.front()[dim]) &&
         outer.front()[dim].covers(inner.back()[dim]);
}

// The part of `box` within `frame`, counted from the frame's start.
Box within(const Box& frame, const Box& box) {
  Box local = intersect(frame, box);
  for (size_t dim = 0; dim < local.size(); ++dim) {
    local[dim].begin -= frame[dim].begin;
    local[dim].end -= frame[dim].begin;
  }
  return local;
}

BoxSide box_for_each(const Box& frame, absl::Span<const Box> boxes,
                     const std::optional<Progression>& progression) {
  if (progression) return {.boxes = {within(frame, boxes.front())}, .progression = *progression};
  BoxSide side{.listed = true};
  side.boxes.reserve(boxes.size());
  for (const Box& box : boxes) side.boxes.push_back(within(frame, box));
  return side;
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

void BoxSide::add_to(Side& side, const TensorState& tensor, const Conversion& conversion) const {
  for (const Box& box : boxes) {
    View view = box_view(tensor, box);
    if (progression.step != 0 && view.bytes > 0) {
      view.step = progression.step * tensor.strides[progression.dim] * element_size(tensor.dtype);
    }
    view.convert(conversion);
    if (listed) {
      side.add_listed(std::move(view));
    } else {
      side.add(std::move(view));
    }
  }
}

BlockMove::BlockMove(Pattern kind, absl::Span<const Box> held, absl::Span<const Box> wanted,
                     int rank, int root_rank)
    : pattern(kind),
      root(root_rank),
      keeps_all(held.size() == 1 && held[0] == wanted[0]),
      result_shape(shape_of(wanted[rank])) {
  const Box& own = held[rank];
  const Box& result = wanted[rank];
  std::optional<Progression> sending;
  std::optional<Progression> receiving;
  if (cuts_input(pattern)) sending = find_progression(wanted);
  if (pattern == Pattern::kAllGather) {
    std::vector<Box> pieces;
    pieces.reserve(held.size());
    for (const Box& box : held) pieces.push_back(intersect(result, box));
    receiving = find_progression(pieces);
  } else if (pattern == Pattern::kAllToAll) {
    receiving = find_progression(held);
    if (!sending || !receiving || sending->dim == receiving->dim ||
        !spans(held, wanted, sending->dim) || !spans(wanted, held, receiving->dim)) {
      sending.reset();
      receiving.reset();
    }
  }
  uneven = (cuts_input(pattern) && !sending) || (cuts_output(pattern) && !receiving);
  if (!only_root_sends(pattern) || rank == root) {
    sent =
        cuts_input(pattern) ? box_for_each(own, wanted, sending) : BoxSide{{within(own, result)}};
  }
  received = cuts_output(pattern) ? box_for_each(result, held, receiving)
                                  : BoxSide{{whole_box(result_shape)}};
}

}  // namespace funcol::detail
