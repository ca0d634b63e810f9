// The launchers themselves, where PATH has them.
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <optional>

#include "base/status.h"
#include "base/variable.h"
#include "job.h"

namespace funcol::test {
namespace {

// Both MPIs have an mpirun and an mpiexec, so each in PATH is asked what it is.
std::optional<std::string> find_in_path(const char* name, const std::string& mark = "") {
  const Strings folders = absl::StrSplit(detail::variable("PATH"), ':', absl::SkipEmpty());
  for (const std::string& folder : folders) {
    const std::string path = detail::text(folder, '/', name);
    if (access(path.c_str(), X_OK) != 0) continue;
    if (mark.empty() || contains(run_process({path, "--version"}).out, mark)) return path;
  }
  return std::nullopt;
}

// Each rank runs a program of two worlds and then `funcol stress`, behind a shell.
void require_jobs_run(Strings launcher, const std::string& first = "",
                      ProcessOptions options = {}) {
  options.environment.insert(options.environment.end(),
                             {{"FUNCOL", FUNCOL_COMMAND}, {"MEMBER", JOB_MEMBER}});
  launcher.insert(
      launcher.end(),
      {"sh", "-c", detail::text(first, R"("$MEMBER" 1 2 && "$FUNCOL" stress --cases 10)")});
  const ProcessResult result = run_process(launcher, options);
  INFO(result);
  CHECK(result.exit_status == 0);
  CHECK(std::ranges::count(sorted_lines(result.out), "100;101;102;") == 6);
  CHECK(contains(result.out, "3 ranks"));
}

TEST_CASE("jobs run under Open MPI's mpirun", "[.open_mpi]") {
  const std::optional<std::string> mpirun = find_in_path("mpirun", "Open MPI");
  if (!mpirun) skip("PATH has no mpirun of Open MPI");
  require_jobs_run(
      {*mpirun, "--oversubscribe", "-n", "3"}, "",
      {.environment = {{"OMPI_ALLOW_RUN_AS_ROOT", "1"}, {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}}});
}

TEST_CASE("jobs run under MPICH's mpiexec", "[.hydra]") {
  const std::optional<std::string> mpiexec = find_in_path("mpiexec.hydra");
  if (!mpiexec) skip("PATH has no mpiexec.hydra of MPICH or Intel MPI");
  // Rank 1's wrapper hides the channel to Hydra's proxy.
  require_jobs_run({*mpiexec, "-n", "3"}, "[ $PMI_RANK = 1 ] && unset PMI_FD; ");
  require_jobs_run({*mpiexec, "-pmi-port", "-n", "3"});
  // These ranks also inherit PMI_RANK=0 and PMI_SIZE=1.
  require_jobs_run({*mpiexec, "-n", "1", *mpiexec, "-pmi-port", "-n", "3"});
}

TEST_CASE("jobs run under prterun, alone and inside a job of one process", "[.prterun]") {
  const std::optional<std::string> prterun = find_in_path("prterun");
  if (!prterun) skip("PATH has no prterun");
  Strings launcher = {*prterun, "--allow-run-as-root", "--map-by", ":OVERSUBSCRIBE", "-n", "3"};
  require_jobs_run(launcher);
  require_jobs_run(
      launcher, "",
      {.environment = {{"SLURM_STEP_ID", "0"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "1"}}});
  require_jobs_run(launcher, "",
                   {.environment = {{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}}});
}

TEST_CASE("jobs run under torchrun, after it has restarted its workers", "[.torchrun]") {
  const std::optional<std::string> torchrun = find_in_path("torchrun");
  if (!torchrun) skip("PATH has no torchrun");
  // In PyTorch 2.4, only the static rendezvous gives the workers the agent's store.
  const std::string backend = GENERATE("c10d", "static");
  // In the first attempt, rank 2 fails while the others wait for it in init().
  require_jobs_run(
      {*torchrun, "--rdzv-backend=" + backend, "--rdzv-endpoint=127.0.0.1:" + unused_port(),
       "--local-addr=127.0.0.1", "--nproc-per-node=3", "--max-restarts=1", "--no-python"},
      R"([ $TORCHELASTIC_RESTART_COUNT$RANK = 02 ] && { sleep 0.3; exit 1; }; )",
      {.environment = {{"FUNCOL_JOB_SECRET", "unknown to the agent"}}});
}

}  // namespace
}  // namespace funcol::test
