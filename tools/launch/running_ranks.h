// Finds the ranks that run on this host, under any launcher, and asks them for their flight
// records.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <array>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/record_requests.h"

namespace funcol::tools {

struct RunningRank {
  detail::RecordOwner owner;
  pid_t pid = 0;
  // The path of its request file, under /proc.
  std::string file;
};

// The ranks in these processes, by world and rank. Disturbs none of them.
std::vector<RunningRank> find_running_ranks(const std::vector<pid_t>& processes);

// Each rank's record as it is now, or why there is none. Waits 5 s at most, and not at all for a
// process that is stopped.
std::vector<absl::StatusOr<std::string>> fetch_records(const std::vector<RunningRank>& ranks);

// A plain struct, so that it can travel in a Report.
struct SavedRecords {
  uint64_t world = 0;
  // Ends in a null.
  std::array<char, PATH_MAX> folder{};
};

// Tells the ranks in these processes that they are about to be stopped, and waits 2 s at most for
// them to save their records. Returns where the newest world's records are, if any were saved.
std::optional<SavedRecords> save_records_before_stop(const std::vector<pid_t>& processes);

}  // namespace funcol::tools
