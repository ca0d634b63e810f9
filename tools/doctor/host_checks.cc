#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/status.h"
#include "doctor/checks.h"
#include "funcol/funcol.h"
#include "runtime/environment.h"

namespace funcol::tools {
namespace {

using detail::text;
using Status = Finding::Status;

// Large enough to be put in shared memory.
constexpr int64_t kProbeElements = 1 << 18;
// Well above a container's usual 64 MiB, which NCCL can exhaust.
constexpr uintmax_t kAmpleDevShm = uintmax_t{512} << 20;

absl::Status probe(const ProcessGroup& world) {
  const std::vector<int32_t> ones(kProbeElements, 1);
  FUNCOL_ASSIGN_OR_RETURN(
      const Tensor total,
      all_reduce(Tensor::from_values<int32_t>(ones, {kProbeElements}), ReduceOp::kSum, world)
          .wait());
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int32_t> values, total.to_vector<int32_t>());
  if (values == std::vector<int32_t>(kProbeElements, world.size())) return absl::OkStatus();
  return absl::DataLossError("an all_reduce gave wrong values");
}

// "A=1 B=2", for those that are set.
std::string list_variables(std::initializer_list<const char*> names) {
  std::vector<std::string> set;
  for (const char* name : names) {
    const std::string value = environment_variable(name);
    if (!value.empty()) set.push_back(text(name, "=", value));
  }
  return absl::StrJoin(set, " ");
}

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Finding check_shared_memory() {
  const absl::Status status =
      run_ranks_as_threads(2, probe, {.timeout = absl::Seconds(10), .backend = "shm"});
  if (status.ok()) return {"shared memory", Status::kOk, "two ranks ran an all_reduce through it"};
  return {"shared memory", Status::kProblem, std::string(status.message()),
          "funcol needs memfd_create and Unix sockets; check ulimit -f, -n and -v, and what a "
          "sandbox forbids."};
}

Finding check_dev_shm() {
  constexpr char kAdvice[] =
      "If NCCL fails to allocate shared memory, enlarge it (docker run --shm-size=1g).";
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space("/dev/shm", error);
  if (error) return {"/dev/shm", Status::kNote, error.message(), kAdvice};
  const std::string found = text(space.available >> 20, " of ", space.capacity >> 20, " MiB free");
  if (space.available < kAmpleDevShm) return {"/dev/shm", Status::kNote, found, kAdvice};
  return {"/dev/shm", Status::kOk, found};
}

Finding check_launcher() {
  const std::string variables =
      list_variables({"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR",
                      "MASTER_PORT", "FUNCOL_BACKEND", "FUNCOL_TIMEOUT"});
  const std::string suffix = variables.empty() ? "" : text(" (", variables, ")");
  const absl::StatusOr<detail::Settings> settings = detail::read_settings({});
  if (!settings.ok()) {
    return {"launcher", Status::kProblem, text(settings.status().message(), suffix),
            "init() would fail: correct or unset these variables."};
  }
  if (int here = 0;
      absl::SimpleAtoi(environment_variable("LOCAL_WORLD_SIZE"), &here) && here < settings->size) {
    return {"launcher", Status::kProblem, text("the job spans several hosts", suffix),
            "Start all ranks on one host."};
  }
  const std::string foreign = list_variables({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_ID"});
  if (environment_variable("RANK").empty() && !foreign.empty()) {
    return {"launcher", Status::kNote,
            text(foreign, " is set but RANK is not, so each process would be a world of one"),
            "Have that launcher start one `funcol run`, or set RANK, WORLD_SIZE, MASTER_ADDR and "
            "MASTER_PORT from its variables."};
  }
  return {"launcher", Status::kOk,
          text("init() would give rank ", settings->rank, " of ", settings->size, suffix)};
}

}  // namespace funcol::tools
