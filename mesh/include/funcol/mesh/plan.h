#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "funcol/mesh/layout.h"

namespace funcol {
namespace detail {
class PlanState;
}  // namespace detail

// One collective or local operation of a plan.
struct PlanStep {
  enum class Kind : uint8_t {
    // A slice, a cast or a division, with no communication.
    kLocal = 0,
    kAllGather = 1,
    kAllToAll = 2,
    kReduceScatter = 3,
    kAllReduce = 4,
    kScatter = 5,
    kBroadcast = 6,
  };

  Kind kind = Kind::kLocal;
  // The mesh dims that together make the collective's group.
  std::vector<int> mesh_dims;
};

// What one rank exchanges with other ranks. A piece counts once for each rank that gets it, and an
// all-reduce as a reduce-scatter and an all-gather.
struct Traffic {
  friend bool operator==(const Traffic&, const Traffic&) = default;

  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
};

// The steps that `redistribute` or `distribute_tensor` takes. Making a plan involves no
// communication, gives the same on every rank, and looks in a bounded cache first. It is an
// immutable value that any thread may use. Arguments that the call would refuse give
// kInvalidArgument.
class RedistributePlan {
 public:
  // For a tensor of `dtype`, which travels as `transport` if that is set.
  static absl::StatusOr<RedistributePlan> create(const Layout& from, Placements to, DType dtype,
                                                 std::optional<DType> transport = {});
  // `source` is a row-major index into the mesh.
  static absl::StatusOr<RedistributePlan> distribute(const Layout& to, DType dtype, int source = 0);

  // There is no move, so that no plan is ever empty.
  RedistributePlan(const RedistributePlan&) = default;
  RedistributePlan& operator=(const RedistributePlan&) = default;
  ~RedistributePlan() = default;

  // At most two steps are collectives. There are no steps if the data is already in place.
  absl::Span<const PlanStep> steps() const;
  // How many of the steps communicate.
  int collectives() const;
  // Over all steps, for the rank at `coordinate` of the mesh.
  absl::StatusOr<Traffic> traffic(absl::Span<const int> coordinate) const;

  // Whether the two are plans for the same arguments.
  friend bool operator==(const RedistributePlan& left, const RedistributePlan& right);

 private:
  friend class detail::PlanState;
  explicit RedistributePlan(std::shared_ptr<const detail::PlanState> state);

  std::shared_ptr<const detail::PlanState> state_;
};

// The layouts, then a line for each step with the bytes that each rank sends and receives.
std::string to_string(const RedistributePlan& plan);
std::ostream& operator<<(std::ostream& out, const RedistributePlan& plan);

}  // namespace funcol
