// What `redistribute` of one tensor and of a list share.
#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "funcol/mesh/dtensor.h"
#include "ops/composite.h"

namespace funcol::detail {

using PlacementList = absl::InlinedVector<Placement, 4>;

inline CallName step_name(const char* name) { return CallName(name, "step of a plan"); }

// A step whose group has failed does not wait for the step before it, which may still be reading
// borrowed memory. This holds such a call's future back until all of its steps have finished.
class StepsOnBorrowedMemory {
 public:
  void note_input(const Operand& input) { needed_ |= borrows_host_memory(input); }
  template <class Local>
  void add(const Future<Local>& step) {
    if (needed_) steps_.push_back(FutureAccess::work(step));
  }

  template <class Local>
  Future<Local> finish(Future<Local> last) const {
    if (steps_.size() < 2) return last;
    const Completion& source = *WorkAccess::completion(steps_.back());
    auto state = std::make_unique<FutureState<Local>>();
    if (const Local* value = shaped_value(static_cast<const FutureState<Local>*>(&source))) {
      state->value = *value;
      state->shapes_known = true;
    }
    state->set_trace_mark(source.trace_mark());
    return FutureAccess::make<Local>(continue_after(steps_, std::move(state), nullptr));
  }

 private:
  bool needed_ = false;
  std::vector<Work> steps_;
};

inline absl::StatusOr<PlacementList> unsharded(const DTensor& tensor, std::string_view kept) {
  FUNCOL_ASSIGN_OR_RETURN(const int dim, tensor.mesh().dim_index(kept));
  const Placement& placement = tensor.placements()[dim];
  PlacementList placements(tensor.placements().size());
  // With the other shards gone, a strided shard becomes a plain shard.
  placements[dim] = placement.kind() == Placement::Kind::kStridedShard
                        ? Placement(Shard(placement.dim()))
                        : placement;
  return placements;
}

// This rank's piece of `x` under `placements`, for a call such as a save. The steps match only
// those of the same call for the same `subject`, and never a `redistribute` of the user's.
Future<Tensor> reduce_for(const Call& call, std::string_view subject, const DTensor& x,
                          Placements placements, Stream stream);

// For a `choose` that has only one answer.
inline auto always(Placements placements) {
  return [placements](const auto&... /*any*/) { return absl::StatusOr<Placements>(placements); };
}

}  // namespace funcol::detail
