// `funcol bench --layouts`: moves between layouts, each beside the bare collective of as many
// bytes.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "bench/harness.h"
#include "bench/report.h"

namespace funcol::tools::bench {

// Refuses too few ranks, or too few bytes for them.
absl::Status check_layout_size(int64_t bytes, int ranks);

// Every rank calls this, and gets the same report. `bytes`, the size of a rank's result, has passed
// check_layout_size. `threads` says that the ranks share one process.
absl::StatusOr<Report> run_layouts(const Harness& harness, int64_t bytes, bool threads);

}  // namespace funcol::tools::bench
