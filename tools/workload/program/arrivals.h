// The messages that reach a rank in one step, and which of its receives gets each.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "workload/program/recipe.h"

namespace funcol::tools {

// In the order of the rank's receives. Empty unless the step is point-to-point.
std::vector<Arrival> arrivals_at(const Step& step, const std::vector<Role>& roles, int rank);

// Refuses receives whose results would depend on timing, other than by what their envelopes show.
absl::Status check_receives(const Step& step, const Part& part, const Role& role);

// The arrival that receive `index` has got, once it and the receives before it have finished.
// Receives from any rank that share a tag may get each other's. A wrong envelope is kDataLoss.
absl::StatusOr<size_t> arrival_in(const std::vector<Recv>& recvs, size_t index,
                                  const std::vector<Arrival>& arrivals);

}  // namespace funcol::tools
