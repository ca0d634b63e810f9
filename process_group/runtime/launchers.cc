#include "runtime/launchers.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/job_name.h"
#include "base/processes.h"
#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

constexpr Launcher kOpenMpiLauncher = {.kind = Launcher::Kind::kOpenMpi,
                                       .name = "Open MPI's mpirun",
                                       .rank = "OMPI_COMM_WORLD_RANK",
                                       .size = "OMPI_COMM_WORLD_SIZE",
                                       .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
                                       .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE"};
constexpr Launcher kHydraLauncher = {.kind = Launcher::Kind::kHydra,
                                     .name = "mpiexec",
                                     .rank = "PMI_RANK",
                                     .size = "PMI_SIZE",
                                     .local_rank = "MPI_LOCALRANKID",
                                     .local_size = "MPI_LOCALNRANKS"};
// Its local size is a list such as "2(x3),1", which is one number only on one host.
constexpr Launcher kSlurmLauncher = {.kind = Launcher::Kind::kSlurm,
                                     .name = "Slurm's srun",
                                     .rank = "SLURM_PROCID",
                                     .size = "SLURM_STEP_NUM_TASKS",
                                     .local_rank = "SLURM_LOCALID",
                                     .local_size = "SLURM_STEP_TASKS_PER_NODE"};
// From here up, step ids stand for a batch script, salloc's shell and the like.
constexpr uint32_t kFirstSpecialStep = 0xFFFFFFF0;

bool has_variable(const char* name) { return !variable(name).empty(); }

bool is_complete(const Launcher& launcher) {
  // srun sets PMI_RANK and PMI_SIZE too, when it serves PMI.
  return has_variable(launcher.rank) && has_variable(launcher.size) &&
         (launcher.kind != Launcher::Kind::kHydra || has_variable(launcher.local_size));
}

// A batch script has SLURM_PROCID and SLURM_NTASKS, though only one copy of it runs.
std::optional<Launcher> find_slurm_step() {
  uint32_t step = 0;
  if (!absl::SimpleAtoi(variable("SLURM_STEP_ID"), &step) || step >= kFirstSpecialStep ||
      !has_variable(kSlurmLauncher.rank)) {
    return std::nullopt;
  }
  Launcher slurm = kSlurmLauncher;
  if (!has_variable(slurm.size)) slurm.size = "SLURM_NTASKS";
  return slurm;
}

// The nearest ancestor that was not itself started with this rank's variables, and so set them.
struct Origin {
  pid_t pid = 0;
  int generations = 0;
};

Origin origin_of(const Launcher& launcher) {
  std::vector<const char*> names = {launcher.rank, launcher.size};
  // A nested job may happen to give a process the rank and size that it had already.
  if (launcher.kind == Launcher::Kind::kPlain) {
    names.insert(names.end(), {"FUNCOL_LAUNCHER_STORE", "TORCHELASTIC_ERROR_FILE"});
  }
  if (launcher.kind == Launcher::Kind::kOpenMpi) names.push_back("PMIX_NAMESPACE");
  if (launcher.kind == Launcher::Kind::kHydra) names.push_back(launcher.local_size);
  Origin origin{.pid = getppid()};
  for (; origin.pid > 0; origin = {parent_of(origin.pid), origin.generations + 1}) {
    std::map<std::string, std::string> inherited = first_environment_of(origin.pid);
    const auto differs = [&](const char* name) { return inherited[name] != variable(name); };
    if (std::ranges::any_of(names, differs)) break;
  }
  return origin;
}

// Hydra's proxy made the socket pair behind PMI_FD. It is 0 if a wrapper has closed that.
pid_t pmi_peer() {
  int descriptor = -1;
  int type = 0;
  ucred peer{};
  socklen_t type_length = sizeof type;
  socklen_t peer_length = sizeof peer;
  const bool found = absl::SimpleAtoi(variable("PMI_FD"), &descriptor) &&
                     getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &type_length) == 0 &&
                     getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &peer_length) == 0;
  return found && type == SOCK_STREAM && peer.pid != getpid() ? peer.pid : 0;
}

// Empty unless all are set.
std::string quote_variables(std::initializer_list<const char*> names) {
  std::vector<std::string> parts;
  for (const char* name : names) {
    if (!has_variable(name)) return "";
    parts.push_back(text(name, "=\"", absl::CHexEscape(variable(name)), '"'));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace

std::optional<Launcher> find_launcher() {
  const std::vector<Launcher> all = {kPlainLauncher, kOpenMpiLauncher, kHydraLauncher};
  std::vector<Launcher> complete;
  std::ranges::copy_if(all, std::back_inserter(complete), is_complete);
  if (!complete.empty()) {
    // The first wins a tie, so a wrapper may set RANK from its launcher's variables.
    return *std::ranges::min_element(
        complete, {}, [](const Launcher& launcher) { return origin_of(launcher).generations; });
  }
  // Last, since the others start their own daemons through it.
  if (const std::optional<Launcher> slurm = find_slurm_step()) return slurm;
  for (const Launcher& launcher : all) {
    if (has_variable(launcher.rank) || has_variable(launcher.size)) return launcher;
  }
  return std::nullopt;
}

std::optional<bool> spans_hosts(const Launcher& launcher) {
  if (has_variable(launcher.local_size)) {
    return variable(launcher.local_size) != variable(launcher.size);
  }
  if (launcher.kind == Launcher::Kind::kSlurm && has_variable("SLURM_STEP_NUM_NODES")) {
    return variable("SLURM_STEP_NUM_NODES") != "1";
  }
  return std::nullopt;
}

std::string launchers_job_name(const Launcher& launcher) {
  if (launcher.kind == Launcher::Kind::kOpenMpi) return quote_variables({"PMIX_NAMESPACE"});
  if (launcher.kind != Launcher::Kind::kSlurm) return "";
  return quote_variables({"SLURM_JOB_ID", "SLURM_STEP_ID"});
}

absl::StatusOr<std::string> local_job_name(const Launcher& launcher) {
  if (const std::string name = launchers_job_name(launcher); !name.empty()) {
    // Open MPI's name comes from a process id, which containers repeat; its server's port differs.
    const std::string server =
        launcher.kind == Launcher::Kind::kOpenMpi ? quote_variables({"PMIX_SERVER_URI2"}) : "";
    return server.empty() ? name : text(name, ' ', server);
  }
  pid_t starter = launcher.kind == Launcher::Kind::kHydra ? pmi_peer() : 0;
  if (starter <= 0) starter = origin_of(launcher).pid;
  // Process 1 adopts the orphans of every job.
  if (const auto name = starter > 1 ? name_process(starter) : std::nullopt) {
    return text("the ranks of process ", *name);
  }
  return absl::FailedPreconditionError(
      text("cannot tell which job of ", launcher.name, " this is, since /proc does not show the ",
           "process that started it; set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"));
}

std::vector<const char*> launcher_variables() {
  std::vector<const char*> names;
  for (const Launcher& launcher :
       {kPlainLauncher, kOpenMpiLauncher, kHydraLauncher, kSlurmLauncher}) {
    names.insert(names.end(),
                 {launcher.rank, launcher.size, launcher.local_rank, launcher.local_size});
  }
  names.insert(names.end(),
               {"MASTER_ADDR", "MASTER_PORT", kJobIdVariable, "FUNCOL_LAUNCHER_STORE",
                "TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "PMI_FD",
                "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NTASKS", "SLURM_STEP_NUM_NODES"});
  return names;
}

}  // namespace funcol::detail
