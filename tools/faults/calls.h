// A trial's calls as calls of the library.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/site.h"
#include "faults/reference.h"
#include "faults/trial.h"
#include "funcol/future.h"
#include "funcol/operand.h"
#include "funcol/process_group/process_group.h"

namespace funcol::tools::faults {

// One of its futures is set, or for a send and a recv the first two.
struct PendingCall {
  std::optional<Future<Tensor>> tensor = {};
  std::optional<Future<void>> nothing = {};
  std::optional<Future<std::vector<Tensor>>> list = {};
};

PendingCall make_call(const Call& call, const Operand& input, const ProcessGroup& group,
                      SourceLocation where);

Bytes to_bytes(const Values& values, DType dtype);

// Says how the result differs from `expected`, if it does. An error means that it cannot be read.
absl::StatusOr<std::string> find_wrong_value(const Tensor& result, const Call& call,
                                             const Values& expected);

}  // namespace funcol::tools::faults
