#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "support/array.h"

namespace funcol::test {

// `count` lengths, some perhaps 0, that add up to `total`.
inline Shape random_lengths(int64_t total, size_t count, std::mt19937& random) {
  Shape ends(count, total);
  for (size_t index = 1; index < count; ++index) {
    ends[index] = std::uniform_int_distribution<int64_t>(0, total)(random);
  }
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

// Placements of every kind that fit `shape` on `mesh`. Any Partial is a sum.
inline std::vector<Placement> random_placements(const Shape& shape, const DeviceMesh& mesh,
                                                std::mt19937& random) {
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  const auto draw = [&](int ranks) -> Placement {
    const int kind = below(shape.empty() ? 2 : 8);
    if (kind < 2) return kind == 0 ? Placement() : Partial();
    const int dim = below(shape.size());
    // A part of the length fits after another mesh dim's cut.
    const int64_t length = shape[dim] / (1 + below(2));
    if (kind == 2) return StridedShard(dim, 2 + below(2));
    if (kind == 3) return UnitShard(dim, 1 + below(length / 2 + 1));
    if (kind == 4) return SizedShard(dim, random_lengths(length, ranks, random));
    if (kind > 5) return Shard(dim);
    return SectionShard(dim, random_lengths(length, 3, random), {1, 1 + below(3), 2});
  };
  for (;;) {
    std::vector<Placement> placements;
    for (const int ranks : mesh.shape()) placements.push_back(draw(ranks));
    if (Layout::create(mesh, placements, shape).ok()) return placements;
  }
}

}  // namespace funcol::test
