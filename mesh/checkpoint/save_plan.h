// Decides which rank writes each piece of a save. It is a pure function of what the ranks hold.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "checkpoint/index.h"
#include "ops/region.h"

namespace funcol::detail::checkpoint {

// One rank's piece of a tensor. On a rank that the mesh leaves out, the region is absent.
struct Holding {
  static auto fields(auto& self) {
    return std::tie(self.name, self.dtype, self.shape, self.mesh, self.has_region, self.region);
  }

  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;
  // A hash of the mesh's ranks. Pieces on one mesh are replicas, and on two meshes they are copies.
  uint64_t mesh = 0;
  bool has_region = false;
  Region region;
};

// Where a rank's save stands among the collectives of one group.
struct PlaceInGroup {
  static auto fields(auto& self) { return std::tie(self.group, self.name, self.calls); }

  uint64_t group = 0;
  std::string name;
  uint64_t calls = 0;
};

struct RankHoldings {
  static auto fields(auto& self) {
    return std::tie(self.world_rank, self.holdings, self.metadata, self.places);
  }

  int world_rank = 0;
  std::vector<Holding> holdings;
  Metadata metadata;
  std::vector<PlaceInGroup> places = {};
};

// A box, in global indices, of the tensor at a place among a rank's holdings.
struct HeldBox {
  static auto fields(auto& self) { return std::tie(self.holding, self.box); }

  size_t holding = 0;
  Box box;
};

struct RankPlan {
  static auto fields(auto& self) { return std::tie(self.generation, self.files, self.compared); }

  // Left for the caller to fill in.
  std::string generation;
  // The pieces of each file. A file holds at most one piece of a tensor, so that the piece can have
  // the tensor's name.
  std::vector<std::vector<HeldBox>> files;
  // Copies, whose checksums the rank reports.
  std::vector<HeldBox> compared;
};

struct SavePlan {
  // A rank, and a place in one of the lists of its plan.
  using Place = std::pair<int, size_t>;

  // Lacks the generation, and all but the number of files.
  Index index;
  std::vector<RankPlan> ranks;
  // For each of the index's files, its place in RankPlan::files.
  std::vector<Place> files;
  // Places in RankPlan::compared whose checksums must be equal.
  std::vector<std::pair<Place, Place>> comparisons;
};

absl::StatusOr<SavePlan> plan_save(absl::Span<const RankHoldings> ranks);

}  // namespace funcol::detail::checkpoint
