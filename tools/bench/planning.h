// The time that one rank of a large mesh spends planning, and on a dry run. No ranks are started.
#pragma once

#include <absl/status/statusor.h>

#include <string>

namespace funcol::tools::bench {

// A table, or one JSON document. `ranks` is a multiple of 64.
absl::StatusOr<std::string> measure_planning(int ranks, bool json);

}  // namespace funcol::tools::bench
