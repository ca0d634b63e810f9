// Reading case files, whose format docs/case-files.md gives.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "workload/mesh_spec.h"

namespace funcol::tools {

inline constexpr int64_t kMaxCaseFileBytes = int64_t{256} << 20;
inline constexpr int64_t kMaxCaseLineBytes = int64_t{16} << 20;

struct CaseLine {
  // From 1.
  int64_t number = 0;
  // A line that is over the limit is cut short, but stays over the limit.
  std::string text;
};

// Passes each line that is not blank to `take`, until `take` returns false. The file is read once,
// a line at a time, so a pipe will do; "-" is standard input.
absl::Status read_case_lines(const std::string& path, absl::FunctionRef<bool(CaseLine)> take);

// Does one rank's side of a case. A wrong result is kDataLoss.
using CaseBody = std::function<absl::Status(const DeviceMesh& mesh, int rank)>;

struct Case {
  MeshSpec mesh;
  CaseBody body;
  // If every rank should refuse the call: checks afterwards that its groups are still usable.
  CaseBody check_usable = {};
  // The most collectives that a rank may issue, if the case says.
  std::optional<int> peer_collectives = {};
};

struct ParsedLine {
  // Empty if the line has no id, or is too broken to tell.
  std::string id;
  absl::StatusOr<Case> outcome;
};

ParsedLine parse_case(std::string_view line);

}  // namespace funcol::tools
