#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "workload/call.h"
#include "workload/program/program.h"
#include "workload/program/recipe.h"

namespace funcol::tools {

// Limits on a program's inputs and results, over all its steps and ranks.
inline constexpr int64_t kMaxProgramBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxProgramTensors = 1 << 16;

// A program that makes sense, with every rank's inputs and results worked out but for their values.
class Plan {
 public:
  explicit Plan(MeshSpec mesh) : program_{std::move(mesh)} {}
  static absl::StatusOr<Plan> of(const Program& program);

  // Appends a step, unless it is invalid or its inputs and results exceed `max_bytes`.
  absl::Status add(const Step& step, int64_t max_bytes = kMaxProgramBytes);

  const Program& program() const { return program_; }
  int step_count() const { return static_cast<int>(roles_.size()); }
  const Role& role(int step, int rank) const { return roles_[step][rank]; }
  CallArguments arguments(int step_index, int rank, DeviceStream device_stream) const;

 private:
  absl::StatusOr<TensorType> type_of(const Input& input, int rank) const;
  absl::StatusOr<Role> role_without_results(const Step& step, int rank) const;
  absl::StatusOr<std::vector<Role>> roles_in(const Step& step) const;
  absl::Status check_tags_are_free(const Role& role, int rank) const;

  Program program_;
  std::vector<std::vector<Role>> roles_;
  // The rank and the tag of each receive from any rank, which could take a later step's message.
  std::set<std::pair<int, int>> taken_tags_;
  int64_t bytes_ = 0;
  int64_t tensors_ = 0;
};

}  // namespace funcol::tools
