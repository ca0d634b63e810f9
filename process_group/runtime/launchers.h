// The launchers that tell a process its rank, and which of them started this one.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

namespace funcol::detail {

struct Launcher {
  // `funcol run`, torchrun and jobs started by hand all set the plain RANK and WORLD_SIZE.
  enum class Kind { kPlain, kOpenMpi, kHydra, kSlurm };

  Kind kind;
  const char* name;
  // The names of its variables.
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

inline constexpr Launcher kPlainLauncher = {.kind = Launcher::Kind::kPlain,
                                            .name = "RANK and WORLD_SIZE",
                                            .rank = "RANK",
                                            .size = "WORLD_SIZE",
                                            .local_rank = "LOCAL_RANK",
                                            .local_size = "LOCAL_WORLD_SIZE"};

// Launchers nest and their variables are inherited, so this is the innermost. If none has set all
// that it should, it is the first that has set anything, whose variables an error can then name.
std::optional<Launcher> find_launcher();

// Empty if the launcher does not say.
std::optional<bool> spans_hosts(const Launcher& launcher);

// What the launcher calls the job on every host, such as SLURM_JOB_ID="7" SLURM_STEP_ID="0"; empty
// if it has no such name.
std::string launchers_job_name(const Launcher& launcher);

// The same for all of the job's ranks on this host, and for no other running job's.
absl::StatusOr<std::string> local_job_name(const Launcher& launcher);

// Every variable that says which job a process belongs to. None holds a secret.
std::vector<const char*> launcher_variables();

}  // namespace funcol::detail
