#include "backends.h"
#include "base/cgroup.h"
#include "base/status.h"
#include "bootstrap/launchers.h"
#include "doctor/checks.h"
#include "funcol/funcol.h"

namespace funcol::tools {
namespace {

using detail::text;
using Status = Finding::Status;

// Large enough to be put in shared memory.
constexpr int64_t kProbeElements = 1 << 18;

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

}  // namespace

Finding check_shared_memory() {
  const absl::Status status =
      run_ranks_as_threads(2, probe, {.timeout = absl::Seconds(10), .backend = "shm"});
  if (status.ok()) return {"shared memory", Status::kOk, "two ranks ran an all_reduce through it"};
  return {"shared memory", Status::kProblem, std::string(status.message()),
          "funcol needs memfd_create and Unix sockets; check ulimit -f, -n and -v, and what a "
          "sandbox forbids."};
}

Finding check_cgroup() {
  const std::optional<uint64_t> bytes = detail::cgroup_memory().limit;
  const std::optional<double> cores = detail::cgroup_cpu_quota();
  return {"cgroup", Status::kOk,
          text(bytes ? text("a memory limit of ", *bytes >> 20, " MiB") : "no memory limit", ", ",
               cores ? text("a CPU quota of ", *cores, " cores") : "no CPU quota")};
}

Finding check_launcher() {
  const detail::Launcher launcher = detail::find_launcher().value_or(detail::kPlainLauncher);
  const std::string variables = detail::list_variables(
      {launcher.rank, launcher.size, launcher.local_rank, launcher.local_size, "MASTER_ADDR",
       "MASTER_PORT", "FUNCOL_BACKEND", "FUNCOL_TIMEOUT"});
  const std::string suffix = variables.empty() ? "" : text(" (", variables, ")");
  const absl::StatusOr<detail::Settings> settings = detail::configure({});
  if (!settings.ok()) {
    return {"launcher", Status::kProblem, text(settings.status().message(), suffix),
            "init() would fail: correct or unset these variables."};
  }
  const bool plain = launcher.kind == detail::Launcher::Kind::kPlain;
  return {"launcher", Status::kOk,
          text("init() would give rank ", settings->rank, " of ", settings->size,
               plain ? "" : text(" under ", launcher.name), suffix)};
}

}  // namespace funcol::tools
