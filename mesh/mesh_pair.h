// Moves from one mesh to another. They are one all-to-all among the ranks of both.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "funcol/mesh/layout.h"
#include "ops/block_move.h"

namespace funcol::detail {

// How the places of two meshes fall on the members of that all-to-all's group.
struct MeshPair {
  // Refuses meshes of different worlds, and a target with a rank that cannot know the source.
  static absl::StatusOr<MeshPair> create(const DeviceMesh& source, const DeviceMesh& target);

  // What this rank does to bring a tensor of `dtype` from one layout to the other as `transport`.
  // Neither layout has a Partial. Null if this rank is no member. Refuses, on every rank, a tensor
  // of which only lost ranks hold some part.
  absl::StatusOr<std::shared_ptr<const BlockMove>> move(const Layout& from, const Layout& to,
                                                        DType dtype, DType transport) const;
  friend bool operator==(const MeshPair&, const MeshPair&) = default;

  // Ranks of the target's parent group, ascending.
  std::vector<int> members;
  // The member at each row-major place of each mesh. A rank of the source that the target's parent
  // lacks, as after a shrink, is kNobody.
  std::vector<int> source;
  std::vector<int> target;
  // The world's ranks for the source's places, which errors name.
  std::vector<int> source_ranks;
  // This rank's place among the members, or kNobody.
  int self = kNobody;
  // As GroupCache::skipped_calls, for the target.
  uint64_t skipped = 0;
  // Of `source`, `target` and `skipped`, which are the same on all members.
  uint64_t hash = 0;
};

}  // namespace funcol::detail
