#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "funcol/mesh/plan.h"
#include "ops/block_move.h"
#include "planner.h"

namespace funcol::detail {

struct PlanRequest {
  friend bool operator==(const PlanRequest&, const PlanRequest&) = default;
  absl::Status check() const;
  uint64_t hash() const;
  // Such as "float32[8, 4] from {dp=2: S(0)} to {dp=2: R}".
  std::string describe() const;

  // Empty if the rank at `source` has the whole tensor, and no other has any.
  std::optional<Layout> from;
  int source;
  Layout to;
  DType dtype;
  DType transport;
};

// The state behind a RedistributePlan, which any thread may use.
class PlanState {
 public:
  // The plan that the cache has under `key`, if `matches` accepts its request. Otherwise a new plan
  // for the StatusOr<PlanRequest> that `request` gives.
  template <class Matches, class MakeRequest>
  static absl::StatusOr<RedistributePlan> find(uint64_t key, Matches matches, MakeRequest request);
  static const PlanState& of(const RedistributePlan& plan) { return *plan.state_; }
  explicit PlanState(const PlanRequest& request);

  const PlanRequest& request() const { return request_; }
  const Geometry& geometry() const { return state_of(request_.to).geometry; }
  // If the data is already in place, there is one leg, which the public steps leave out.
  const std::vector<Leg>& legs() const { return legs_; }
  const std::vector<PlanStep>& steps() const { return steps_; }

  // What the rank at `coordinate` does in each leg.
  const std::vector<std::shared_ptr<const BlockMove>>& moves(
      absl::Span<const int> coordinate) const;
  Traffic traffic(const Leg& leg, absl::Span<const int> coordinate) const;

 private:
  // Each member's region under `cuts`, in the group of `coordinate`.
  std::vector<Region> regions(const Leg& leg, const Cuts& cuts,
                              absl::Span<const int> coordinate) const;
  BlockMove make_move(size_t index, absl::Span<const int> coordinate) const;
  Conversion::Share share_at(absl::Span<const int> coordinate) const;

  PlanRequest request_;
  // The mesh dims along which a value becomes terms that are not simply copies of it.
  MeshDims divided_;
  std::vector<Leg> legs_;
  std::vector<PlanStep> steps_;

  mutable std::mutex mutex_;
  mutable std::map<int, std::vector<std::shared_ptr<const BlockMove>>> moves_;
};

}  // namespace funcol::detail
