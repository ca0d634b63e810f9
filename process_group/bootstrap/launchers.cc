#include "bootstrap/launchers.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/types/span.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>

#include "base/processes.h"
#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

// Where one process has set the variables of several rows, the first row wins. So a wrapper may set
// RANK to overrule its launcher, and srun wins over the rows below it, which its MPI plugins set.
constexpr Launcher kLaunchers[] = {
    kPlainLauncher,
    {.kind = Launcher::Kind::kOpenMpi,
     .name = "Open MPI's mpirun",
     .rank = "OMPI_COMM_WORLD_RANK",
     .size = "OMPI_COMM_WORLD_SIZE",
     .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
     .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", ""},
     .server = "PMIX_SERVER_URI2",
     .nesting = {"OMPI_FILE_LOCATION", ""}},
    {.kind = Launcher::Kind::kHydraPort,
     .name = "mpiexec -pmi-port",
     .rank = "PMI_ID",
     .local_rank = "MPI_LOCALRANKID",
     .local_size = "MPI_LOCALNRANKS",
     .required = {"PMI_PORT", "MPI_LOCALNRANKS"},
     .server = "PMI_PORT",
     .nesting = {"PMI_PORT", ""}},
    {.kind = Launcher::Kind::kHydra,
     .name = "mpiexec",
     .rank = "PMI_RANK",
     .size = "PMI_SIZE",
     .local_rank = "MPI_LOCALRANKID",
     .local_size = "MPI_LOCALNRANKS",
     .required = {"MPI_LOCALNRANKS", ""},
     .nesting = {"MPI_LOCALNRANKS", ""}},
    {.kind = Launcher::Kind::kFlux,
     .name = "Flux",
     .rank = "FLUX_TASK_RANK",
     .size = "FLUX_JOB_SIZE",
     .local_rank = "FLUX_TASK_LOCAL_ID",
     .host_count = "FLUX_JOB_NNODES",
     .job = {"FLUX_JOB_ID", ""},
     .server = "FLUX_URI",
     .nesting = {"FLUX_JOB_ID", ""}},
    {.name = "jsrun",
     .rank = "JSM_NAMESPACE_RANK",
     .size = "JSM_NAMESPACE_SIZE",
     .local_rank = "JSM_NAMESPACE_LOCAL_RANK",
     .local_size = "JSM_NAMESPACE_LOCAL_SIZE"},
    // Slurm's local size is a list such as "2(x3),1", which is one number only on one host.
    {.kind = Launcher::Kind::kSlurm,
     .name = "Slurm's srun",
     .rank = "SLURM_PROCID",
     .size = "SLURM_STEP_NUM_TASKS",
     .local_rank = "SLURM_LOCALID",
     .local_size = "SLURM_STEP_TASKS_PER_NODE",
     .host_count = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {.name = "MVAPICH's mpirun_rsh",
     .rank = "MV2_COMM_WORLD_RANK",
     .size = "MV2_COMM_WORLD_SIZE",
     .local_rank = "MV2_COMM_WORLD_LOCAL_RANK",
     .local_size = "MV2_COMM_WORLD_LOCAL_SIZE"},
    {.name = "horovodrun",
     .rank = "HOROVOD_RANK",
     .size = "HOROVOD_SIZE",
     .local_rank = "HOROVOD_LOCAL_RANK",
     .local_size = "HOROVOD_LOCAL_SIZE"},
    {.name = "a PMI launcher",
     .rank = "PMI_RANK",
     .size = "PMI_SIZE",
     .local_rank = "PMI_LOCAL_RANK",
     .local_size = "PMI_LOCAL_SIZE"},
    {.kind = Launcher::Kind::kPmix,
     .name = "a PMIx launcher",
     .rank = "PMIX_RANK",
     .job = {"PMIX_NAMESPACE", ""},
     .server = "PMIX_SERVER_URI2",
     .nesting = {"PMIX_NAMESPACE", ""}},
    // The remaining launchers give no size. They are listed so that their ranks do not each become
    // a world of one.
    {.name = "PALS",
     .rank = "PALS_RANKID",
     .local_rank = "PALS_LOCAL_RANKID",
     .local_size = "PALS_LOCAL_SIZE"},
    {.name = "aprun", .rank = "ALPS_APP_PE"},
    {.name = "a PMI launcher", .rank = "PMI_ID"},
    {.name = "mpirun", .rank = "MPIRUN_RANK"},
    {.name = "IBM's poe", .rank = "MP_CHILD"},
};

// From here up, step ids stand for a batch script, salloc's shell and the like.
constexpr uint32_t kFirstSpecialStep = 0xFFFFFFF0;
// A launcher's server on this host answers at once, if it answers at all.
constexpr absl::Duration kLauncherAnswerLimit = absl::Seconds(30);

bool variable_exceeds(const char* name, int64_t bound) {
  int64_t value = 0;
  return absl::SimpleAtoi(variable(name), &value) && value > bound;
}

bool is_complete(const Launcher& launcher) {
  return std::ranges::all_of(
      std::array{launcher.rank, launcher.size, launcher.required[0], launcher.required[1]},
      [](const char* name) { return *name == '\0' || has_variable(name); });
}

bool shows_several_ranks(const Launcher& launcher) {
  return variable_exceeds(launcher.rank, 0) || variable_exceeds(launcher.size, 1) ||
         variable_exceeds(launcher.local_rank, 0) || variable_exceeds(launcher.local_size, 1);
}

// A batch script has SLURM_PROCID=0 and SLURM_NTASKS, though only one copy of the script runs.
bool is_in_slurm_step() {
  const bool several =
      variable_exceeds("SLURM_PROCID", 0) || variable_exceeds("SLURM_STEP_NUM_TASKS", 1);
  uint32_t step = 0;
  if (!absl::SimpleAtoi(variable("SLURM_STEP_ID"), &step) &&
      !absl::SimpleAtoi(variable("SLURM_STEPID"), &step)) {
    return several;
  }
  return step < kFirstSpecialStep && (several || has_variable("SLURM_PROCID"));
}

// Open MPI 4's MPI_Init sets PMIX_RANK in a process that no launcher started.
bool is_mpi_singleton() {
  return variable("OMPI_MCA_ess") == "singleton" && !has_variable("PRTE_LAUNCHED");
}

// The rows of which some variable is set.
std::vector<Launcher> launchers_in_evidence() {
  std::vector<Launcher> found;
  for (Launcher launcher : kLaunchers) {
    if (launcher.kind == Launcher::Kind::kPmix && is_mpi_singleton()) continue;
    if (launcher.kind == Launcher::Kind::kSlurm) {
      if (!is_in_slurm_step()) continue;
      if (!has_variable(launcher.size)) launcher.size = "SLURM_NTASKS";
    }
    if (has_variable(launcher.rank) || has_variable(launcher.size) ||
        shows_several_ranks(launcher)) {
      found.push_back(launcher);
    }
  }
  return found;
}

// The nearest ancestor that was not itself started with this rank's variables, and so set them.
struct Origin {
  pid_t pid = 0;
  int generations = 0;
};

Origin origin_of(const Launcher& launcher) {
  std::vector<const char*> names = {launcher.rank, launcher.size, launcher.nesting[0],
                                    launcher.nesting[1]};
  if (!is_complete(launcher)) names.insert(names.end(), {launcher.local_rank, launcher.local_size});
  Origin origin{.pid = getppid()};
  for (; origin.pid > 0; origin = {parent_of(origin.pid), origin.generations + 1}) {
    std::map<std::string, std::string> inherited = first_environment_of(origin.pid);
    const auto differs = [&](const char* name) { return inherited[name] != variable(name); };
    if (std::ranges::any_of(names, differs)) break;
  }
  return origin;
}

int generations_of(const Launcher& launcher) { return origin_of(launcher).generations; }

// Hydra's proxy, which made the socket pair behind PMI_FD, or 0 if a wrapper has closed PMI_FD.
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

// Empty unless all of the variables are set.
std::string quote_variables(absl::Span<const char* const> names) {
  std::vector<std::string> parts;
  for (const char* name : names) {
    if (*name == '\0') continue;
    if (!has_variable(name)) return "";
    parts.push_back(text(name, '=', quote(variable(name))));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace

std::optional<Launcher> find_launcher() {
  std::vector<Launcher> complete;
  std::vector<Launcher> partial;
  for (const Launcher& launcher : launchers_in_evidence()) {
    (is_complete(launcher) ? complete : partial).push_back(launcher);
  }
  if (complete.empty()) {
    if (partial.empty()) return std::nullopt;
    return *std::ranges::max_element(partial, {}, [](const Launcher& launcher) {
      return has_variable(launcher.rank) || has_variable(launcher.size);
    });
  }
  const Launcher innermost = *std::ranges::min_element(complete, {}, generations_of);
  if (variable(innermost.size) != "1") return innermost;
  // A job of one process may have started several processes of its own.
  for (const Launcher& launcher : partial) {
    if (shows_several_ranks(launcher) && generations_of(launcher) < generations_of(innermost)) {
      return launcher;
    }
  }
  return innermost;
}

absl::StatusOr<JobSize> ask_for_job_size(const Launcher& launcher, absl::Duration timeout) {
  const bool pmix = launcher.kind == Launcher::Kind::kPmix;
  const bool answers_queries = pmix || launcher.kind == Launcher::Kind::kHydraPort;
  if (!answers_queries || !is_complete(launcher)) return invalid("no variable gives it");
  // Each question is a whole session with the launcher, which expects one session a process.
  static std::mutex mutex;
  static auto& answers = *new std::map<std::string, JobSize>;
  const std::lock_guard lock(mutex);
  const std::string question = quote_variables({launcher.rank, launcher.nesting[0]});
  if (const auto known = answers.find(question); known != answers.end()) return known->second;
  const absl::StatusOr<JobSize> job =
      pmix ? ask_pmix(origin_of(launcher).pid)
           : ask_pmi_port(Deadline(std::min(timeout, kLauncherAnswerLimit)));
  if (job.ok()) return answers[question] = *job;
  return pmix ? job.status() : with_context(job.status(), quote_variables({"PMI_PORT"}));
}

std::optional<std::string> unlisted_rank_variable() {
  constexpr std::string_view kSuffix = "_WORLD_SIZE";
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::string size(setting.substr(0, setting.find('=')));
    if (!size.ends_with(kSuffix) || !variable_exceeds(size.c_str(), 1)) continue;
    for (const char* suffix : {"_WORLD_RANK", "_RANK"}) {
      std::string rank = size.substr(0, size.size() - kSuffix.size()) + suffix;
      if (variable_exceeds(rank.c_str(), -1)) return rank;
    }
  }
  return std::nullopt;
}

std::optional<bool> spans_hosts(const Launcher& launcher, const std::string& size) {
  if (has_variable(launcher.local_size)) return variable(launcher.local_size) != size;
  if (has_variable(launcher.host_count)) return variable(launcher.host_count) != "1";
  return std::nullopt;
}

std::string job_name(const std::string& id, const std::string& world_size) {
  if (!id.empty()) return text(kJobIdVariable, '=', quote(id));
  return text("WORLD_SIZE=", quote(world_size), " and no ", kJobIdVariable);
}

std::string launchers_job_name(const Launcher& launcher) { return quote_variables(launcher.job); }

absl::StatusOr<std::string> local_job_name(const Launcher& launcher) {
  // A job's name may come from a process id, which containers repeat, unlike the server's address.
  const std::string server = quote_variables({launcher.server});
  if (const std::string name = launchers_job_name(launcher); !name.empty()) {
    return server.empty() ? name : text(name, ' ', server);
  }
  if (launcher.kind == Launcher::Kind::kHydraPort) return server;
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

std::string list_variables(std::initializer_list<const char*> names) {
  std::vector<std::string> set;
  for (const char* name : names) {
    const std::string value = variable(name);
    if (!value.empty()) set.push_back(text(name, "=", value));
  }
  return absl::StrJoin(set, " ");
}

std::vector<const char*> launcher_variables() {
  std::vector<const char*> names = {
      "MASTER_ADDR",         "MASTER_PORT", kJobIdVariable, "TORCHELASTIC_USE_AGENT_STORE",
      "TORCHELASTIC_RUN_ID", "PMI_FD",      "SLURM_STEPID", "SLURM_NTASKS"};
  for (const Launcher& launcher : kLaunchers) {
    names.insert(names.end(), {launcher.rank, launcher.size, launcher.local_rank,
                               launcher.local_size, launcher.host_count, launcher.job[0],
                               launcher.job[1], launcher.nesting[0], launcher.nesting[1]});
  }
  std::erase_if(names, [](const char* name) { return *name == '\0'; });
  return names;
}

}  // namespace funcol::detail
