#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>

#include "workload/job/job.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

inline constexpr int kDefaultStressRanks = 4;

struct StressOptions {
  std::optional<int> ranks = {};
  std::optional<MeshSpec> mesh = {};
  // Random if unset.
  std::optional<uint64_t> seed = {};
  int64_t cases = 200;
  // Takes the place of `cases`.
  std::optional<absl::Duration> duration = {};
  bool corrupt = false;
  JobOptions job = {};
  bool json = false;
  std::string junit_file = {};
  // Named after the case if empty.
  std::string failure_file = {};

  int ranks_to_start() const { return ranks.value_or(mesh ? mesh->size() : kDefaultStressRanks); }
  bool wants_more(int64_t done, absl::Duration elapsed) const {
    return duration ? elapsed < *duration : done < cases;
  }
};

// Runs random programs until a program fails, reports, and returns the exit status.
int stress(const StressOptions& options, Job& job);

}  // namespace funcol::tools
