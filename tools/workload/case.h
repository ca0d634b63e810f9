#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "workload/mesh_spec.h"

namespace funcol::tools {

// Does one rank's side of a case. A wrong result is kDataLoss. An op that can have
// `peer_collectives` sets `collectives` to the number that its call issued.
using CaseBody =
    std::function<absl::Status(const DeviceMesh& mesh, int rank, std::optional<int>& collectives)>;

struct Case {
  MeshSpec mesh;
  CaseBody body;
  // The most collectives that a rank may issue, if the case says.
  std::optional<int> peer_collectives = {};
};

struct ParsedLine {
  // Empty if the line has no id, or is too broken to tell.
  std::string id;
  absl::StatusOr<Case> outcome;
};

// Reads one line of a case file.
ParsedLine parse_case(std::string_view line);

}  // namespace funcol::tools
