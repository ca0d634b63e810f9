// The launchers that tell a process its rank, and which launcher started this process.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/variable.h"
#include "bootstrap/process_manager.h"

namespace funcol::detail {

inline constexpr char kJobIdVariable[] = "FUNCOL_JOB_ID";

inline bool has_variable(const char* name) { return !variable(name).empty(); }

struct Launcher {
  // `funcol run`, torchrun and jobs started by hand all set the plain RANK and WORLD_SIZE. The jobs
  // of kOther cannot be told apart on a host, so their ranks always meet at MASTER_ADDR.
  enum class Kind { kPlain, kOpenMpi, kHydraPort, kHydra, kFlux, kSlurm, kPmix, kOther };

  Kind kind = Kind::kOther;
  const char* name;
  // The rest are names of variables, or "" where the launcher has none.
  const char* rank;
  const char* size = "";
  const char* local_rank = "";
  const char* local_size = "";
  const char* host_count = "";
  // Unless both are set, the rank's variable comes from some other launcher.
  std::array<const char*, 2> required = {"", ""};
  // Together the two values name the job, alike on every host.
  std::array<const char*, 2> job = {"", ""};
  // The address of the launcher's server on this host, which no other running launcher has.
  const char* server = "";
  // Variables that differ in a nested job, which may happen to give a process the same rank and
  // size.
  std::array<const char*, 2> nesting = {"", ""};
};

inline constexpr Launcher kPlainLauncher = {
    .kind = Launcher::Kind::kPlain,
    .name = "RANK and WORLD_SIZE",
    .rank = "RANK",
    .size = "WORLD_SIZE",
    .local_rank = "LOCAL_RANK",
    .local_size = "LOCAL_WORLD_SIZE",
    .nesting = {"FUNCOL_LAUNCHER_STORE", "TORCHELASTIC_ERROR_FILE"}};

// Launchers nest and their variables are inherited, so the innermost launcher wins. If no launcher
// has set all of its variables, returns a launcher that has set some, for an error to name.
std::optional<Launcher> find_launcher();

// For a launcher that has no variable for the size. A process asks the launcher only once.
absl::StatusOr<JobSize> ask_for_job_size(const Launcher& launcher, absl::Duration timeout);

// The variable with the rank, if an unlisted launcher has set a pair such as X_RANK and
// X_WORLD_SIZE for a job of several processes.
std::optional<std::string> unlisted_rank_variable();

// Empty if the launcher's variables do not say.
std::optional<bool> spans_hosts(const Launcher& launcher, const std::string& size);

// Tells apart two jobs that were given the same store, and appears in error messages. `id` and
// `world_size` are the values of FUNCOL_JOB_ID and WORLD_SIZE, or empty if unset.
std::string job_name(const std::string& id, const std::string& world_size);

// What the launcher calls the job on every host, such as SLURM_JOB_ID="7" SLURM_STEP_ID="0"; empty
// if the launcher has no such name.
std::string launchers_job_name(const Launcher& launcher);

// A name that all of the job's ranks on this host share, and that no other running job has.
absl::StatusOr<std::string> local_job_name(const Launcher& launcher);

// "A=1 B=2", for the variables that are set.
std::string list_variables(std::initializer_list<const char*> names);

// Every variable that says which job a process belongs to. None holds a secret.
std::vector<const char*> launcher_variables();

}  // namespace funcol::detail
