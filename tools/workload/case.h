// Reading a line of a case file, whose format docs/dev/formats.md gives.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/json.h"
#include "workload/case_file.h"
#include "workload/collective.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

// Does one rank's side of a case. A wrong result is kDataLoss. If the case has `needs_folder`,
// `folder` is an empty one that all its ranks share.
using CaseBody =
    std::function<absl::Status(const DeviceMesh& mesh, int rank, const std::string& folder)>;
using MeshCheck = std::function<absl::Status(const DeviceMesh& mesh)>;

struct Case {
  MeshSpec mesh;
  CaseBody body;
  // If every rank should refuse the call: checks afterwards that its groups are still usable.
  MeshCheck check_usable = {};
  // The most collectives that a rank may issue, if the case says.
  std::optional<int> peer_collectives = {};
  bool needs_folder = false;
};

struct ParsedLine {
  // Empty if the line has no id, or is too broken to tell.
  std::string id;
  absl::StatusOr<Case> outcome;
};

ParsedLine parse_case(std::string_view line);

// kBackward is the adjoint of redistribute.
enum class DTensorCall { kDistribute, kRedistribute, kFullTensor, kBackward };

// The readers throw FormatError. If the op is `backward`, the case calls the adjoint of `call`.
Case read_collective(Collective call, const Field& line, const MeshSpec& mesh);
Case read_mesh_view(const Field& line, const MeshSpec& mesh);
Case read_dtensor_case(DTensorCall call, const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
