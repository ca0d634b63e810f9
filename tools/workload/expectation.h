// Cases that give their expected results, unlike programs. The readers throw FormatError.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "common/json.h"
#include "workload/array.h"
#include "workload/call.h"
#include "workload/case.h"

namespace funcol::tools {

// A case's `expect` and `tolerance`, or its `error`.
class Expectation {
 public:
  Expectation(const Field& line, int ranks);

  bool is_refusal() const { return results_.empty(); }
  absl::Status check(const absl::StatusOr<Tensors>& outcome, int rank, Device device) const;

 private:
  // For each rank.
  std::vector<std::vector<Array>> results_;
  double tolerance_ = 0;
};

// kBackward is the adjoint of redistribute.
enum class DTensorCall { kDistribute, kRedistribute, kFullTensor, kBackward };

// If the op is `backward`, the case calls the adjoint of `call`.
Case read_collective(Collective call, const Field& line, const MeshSpec& mesh);
Case read_mesh_view(const Field& line, const MeshSpec& mesh);
Case read_dtensor_case(DTensorCall call, const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
