// Takes the flight records of jobs that are running on this host.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "trace/history.h"

namespace funcol::tools::flight {

struct LiveOptions {
  // A rank, or an ancestor of ranks. With none, all of this user's ranks count.
  std::optional<pid_t> pid;
  // The start of a world's id, or empty for every world.
  std::string world;
  // A folder that gets the records as files, or empty.
  std::string folder;
};

// For each world, its history, or an error if none of its ranks answered. A rank that gave no
// record is among the history's flaws.
absl::StatusOr<std::vector<absl::StatusOr<History>>> load_live_histories(
    const LiveOptions& options);

}  // namespace funcol::tools::flight
