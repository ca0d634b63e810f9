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

// Empty unless each region is one box.
std::vector<Box> as_boxes(absl::Span<const Region> regions) {
  std::vector<Box> boxes;
  boxes.reserve(regions.size());
  for (const Region& region : regions) {
    std::optional<Box> box = as_box(region);
    if (!box) return {};
    boxes.push_back(*std::move(box));
  }
  return boxes;
}

struct Progressions {
  std::optional<Progression> sending;
  std::optional<Progression> receiving;
};

Progressions find_progressions(Pattern pattern, std::vector<Box> held,
                               const std::vector<Box>& wanted, int rank) {
  if (held.empty() || wanted.empty()) return {};
  if (pattern == Pattern::kAllGather) {
    for (Box& box : held) box = intersect(wanted[rank], box);
    return {std::nullopt, find_progression(held)};
  }
  const auto sending = cuts_input(pattern) ? find_progression(wanted) : std::nullopt;
  if (pattern != Pattern::kAllToAll) return {sending, std::nullopt};
  const std::optional<Progression> receiving = find_progression(held);
  if (!sending || !receiving || sending->dim == receiving->dim ||
      !spans(held, wanted, sending->dim) || !spans(wanted, held, receiving->dim)) {
    return {};
  }
  return {sending, receiving};
}

// What `own` shares with each of `others`, in its local indices. With a progression, only the first
// is needed.
BoxSide shared_with(const Region& own, absl::Span<const Region> others,
                    const std::optional<Progression>& progression = std::nullopt) {
  BoxSide side{.progression = progression.value_or(Progression())};
  for (const Region& other : progression ? others.first(1) : others) {
    Boxes& piece = side.pieces.emplace_back();
    for (Overlap& overlap : overlaps(own, other)) piece.push_back(std::move(overlap.in_left));
  }
  return side;
}

bool has_whole_rows(const BoxSide& side, const Region& region) {
  const Box whole = whole_box(shape_of(region));
  const auto is_rows = [&](const Box& box) {
    return !box.empty() && volume(box) > 0 &&
           std::equal(box.begin() + 1, box.end(), whole.begin() + 1);
  };
  return !whole.empty() && std::ranges::all_of(side.pieces, [&](const Boxes& boxes) {
    return std::ranges::all_of(boxes, is_rows);
  });
}

}  // namespace

BlockMove::BlockMove(Pattern kind, absl::Span<const Region> held, absl::Span<const Region> wanted,
                     int rank, int root_rank)
    : pattern(kind),
      root(root_rank),
      keeps_all(held.size() == 1 && held[0] == wanted[0]),
      result_shape(shape_of(wanted[rank])) {
  const auto [sending, receiving] =
      find_progressions(pattern, as_boxes(held), as_boxes(wanted), rank);
  uneven = (cuts_input(pattern) && !sending) || (cuts_output(pattern) && !receiving);
  if (!only_root_sends(pattern) || rank == root) {
    sent = shared_with(held[rank], cuts_input(pattern) ? wanted : wanted.subspan(rank, 1), sending);
  }
  if (cuts_output(pattern)) received = shared_with(wanted[rank], held, receiving);
  sent.whole_rows = has_whole_rows(sent, held[rank]);
  received.whole_rows = has_whole_rows(received, wanted[rank]);
}

BlockMove::BlockMove(int ranks, DimVector shape)
    : sent{std::vector<Boxes>(ranks)}, received(sent), result_shape(std::move(shape)) {}

bool can_share_input(const BlockMove& move, const TensorState& input) {
  return move.keeps_all && !move.conversion.changes() && input.contiguous;
}

}  // namespace funcol::detail
