// What `funcol doctor` looks at.
#pragma once

#include <string>
#include <vector>

namespace funcol::tools {

struct Finding {
  // A note is worth knowing, but stops nothing that was asked for.
  enum class Status { kOk, kNote, kProblem };

  std::string subject;
  Status status = Status::kOk;
  std::string found = {};
  std::string advice = {};
};

struct GpuSurvey {
  // Simulated devices are not counted.
  int gpu_count = 0;
  std::vector<Finding> findings = {};
};

// The driver, the GPUs and NCCL. Whatever is missing gets the status `if_missing`.
GpuSurvey survey_gpus(Finding::Status if_missing);

// Runs a collective between two threads.
Finding check_shared_memory();
// The memory and CPU limits of this process's cgroup.
Finding check_cgroup();
Finding check_launcher();
// Under a launcher, joins the job and shows its hosts and this rank's routes to them.
// Otherwise shows what would carry data between hosts.
std::vector<Finding> check_routes(const std::string& backend);

}  // namespace funcol::tools
