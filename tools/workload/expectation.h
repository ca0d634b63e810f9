// Cases that give their expected results, unlike programs.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "workload/array.h"
#include "workload/call.h"
#include "workload/case.h"

namespace funcol::tools {

// A case's `expect` and `tolerance`, or its `error`. The constructor throws FormatError.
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

}  // namespace funcol::tools
