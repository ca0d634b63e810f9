#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/call.h"
#include "cuts.h"
#include "funcol/mesh/dtensor.h"
#include "funcol/mesh/plan.h"
#include "mesh_pair.h"
#include "ops/block_move.h"

namespace funcol::detail {

class PlanState;

// What this rank does to bring one tensor to another layout. There is at least one step.
struct Itinerary {
  // Orders the steps of a list alike on all ranks, whichever of them a rank takes.
  enum class Phase : uint8_t { kFirst, kSecond, kLocal, kBetweenMeshes, kLocalOnTarget };

  struct Step {
    Phase phase;
    // Such as "all_gather".
    const char* name;
    // For Router::group.
    size_t group;
    std::shared_ptr<const BlockMove> move;
  };

  Layout to;
  absl::InlinedVector<Step, 2> steps = {};
};

// Finds the itineraries of one call's tensors, and looks up each group only once. The meshes that
// it is given must outlive it.
class Router {
 public:
  absl::StatusOr<Itinerary> find(const DTensor& x, const DeviceMesh& target, Placements to,
                                 DType transport);
  absl::StatusOr<Itinerary> find(const RedistributePlan& plan, const DeviceMesh& mesh);
  const ProcessGroup& group(size_t index) const { return groups_[index]; }

  // Keeps a refused call's place in the group between two meshes, once for each group. If an error
  // hides the source, which is then null, later moves to the target count the call as skipped.
  void refuse_between(const DeviceMesh* source, const DeviceMesh& target, const Call& call,
                      const absl::Status& error);

 private:
  // Meshes are known by MeshAccess::identity.
  struct KnownGroup {
    const void* mesh;
    MeshDims dims;
    size_t index;
  };
  struct KnownPair {
    const void* source;
    const void* target;
    MeshPair pair;
    // Empty on a rank that is in neither mesh.
    std::optional<size_t> group;
  };

  absl::Status add_steps(Itinerary& itinerary, const PlanState& plan, const DeviceMesh& mesh,
                         Itinerary::Phase local);
  absl::StatusOr<Itinerary> find_between(const DTensor& x, const DeviceMesh& target, Placements to,
                                         DType transport);
  // On a rank that takes no other step, makes the empty piece.
  absl::StatusOr<Itinerary> complete(Itinerary itinerary, const DeviceMesh& mesh, DType transport);
  absl::StatusOr<size_t> group_along(const DeviceMesh& mesh, const MeshDims& dims);
  // Good until the next call.
  absl::StatusOr<const KnownPair*> pair_of(const DeviceMesh& source, const DeviceMesh& target);
  size_t index_of(const ProcessGroup& group);

  absl::InlinedVector<ProcessGroup, 2> groups_;
  absl::InlinedVector<KnownGroup, 2> known_groups_;
  std::vector<KnownPair> known_pairs_;
  // The groups, and the targets' caches, in which the call has been refused.
  std::vector<ProcessGroup> refused_in_;
  std::vector<const void*> skipped_in_;
};

}  // namespace funcol::detail
