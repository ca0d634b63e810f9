#include "faults/run.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include <cstdlib>
#include <iostream>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "faults/generator.h"
#include "faults/rank.h"
#include "faults/report.h"
#include "launch/launcher.h"

namespace funcol::tools::faults {
namespace {

// Only this simulator needs --threads. On the real NCCL with simulated CUDA, ranks are processes.
constexpr char kSimulatorDevice[] = "funcol simulator";
constexpr absl::Duration kHostTimeout = absl::Milliseconds(300);
constexpr absl::Duration kSimulatorTimeout = absl::Milliseconds(500);
// This timeout has to cover making contexts and connecting.
constexpr absl::Duration kGpuTimeout = absl::Seconds(20);
// Added to a few timeouts to make a trial's deadline.
constexpr absl::Duration kHangAllowance = absl::Seconds(20);
// Each failure keeps a folder, and may have waited for a deadline.
constexpr size_t kMostFailures = 20;

absl::StatusOr<RunSummary> begin_trials(const StressOptions& options) {
  if (started_by_launcher()) {
    return detail::invalid("--faults starts its own ranks, and cannot be used under a launcher");
  }
  const int ranks = options.ranks_to_start();
  if (options.mesh && options.mesh->size() != ranks) {
    return detail::invalid("the mesh has ", options.mesh->size(), " ranks, but -n is ", ranks);
  }
  if (ranks < 2 || ranks > kMaxTrialRanks) {
    return detail::invalid("--faults needs 2 to ", kMaxTrialRanks, " ranks, not ", ranks);
  }
  return RunSummary::begin(options, ranks);
}

absl::Duration hang_limit(const Trial& trial) {
  return 4 * trial.timeout + kHangAllowance * (1 + trial.ranks() / 16);
}

// Calls init in other processes, since this process must keep a single thread to be able to fork.
absl::StatusOr<Platform> probe_platform(std::string_view backend, int ranks) {
  const Trial idle = {.plan = Plan(MeshSpec::make({"all"}, {ranks}).value()),
                      .timeout = kGpuTimeout};
  FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
  const absl::Cleanup remove = [&] { workspace.remove(); };
  FUNCOL_ASSIGN_OR_RETURN(const Observation seen,
                          run_trial(idle, backend, workspace, hang_limit(idle)));
  if (!seen.ranks[0].errors.empty()) return seen.ranks[0].errors[0].status;
  if (seen.platform) return *seen.platform;
  return absl::UnavailableError(
      detail::text("cannot start a rank: ", seen.crashes.empty() ? "it hung" : seen.crashes[0]));
}

class FaultRun {
 public:
  FaultRun(const StressOptions& stress, const FaultOptions& options, FaultReport& report)
      : stress_(stress), options_(options), report_(report), run_(report.run) {}

  // Finds the platform, and settles what depends on it.
  absl::Status prepare() {
    FUNCOL_ASSIGN_OR_RETURN(run_.platform, probe_platform(stress_.job.backend, 1));
    const bool on_gpu = run_.platform->device != to_string(Device::cpu());
    // The route between ranks shows only when there are several ranks.
    if (!on_gpu) {
      FUNCOL_ASSIGN_OR_RETURN(run_.platform, probe_platform(stress_.job.backend, run_.ranks));
    }
    const bool simulated = run_.platform->device == kSimulatorDevice;
    if (simulated && !run_.threads) {
      return detail::invalid("the simulator's ranks must share a process: add --threads");
    }
    // Otherwise the simulator would end the process at the calls that a fault leaves unmatched.
    if (simulated) setenv("FUNCOL_SIM_HANG", "1", 1);
    report_.timeout = options_.timeout.value_or(simulated ? kSimulatorTimeout
                                                : on_gpu  ? kGpuTimeout
                                                          : kHostTimeout);
    trials_ = {.kinds = options_.kinds,
               .ranks = run_.ranks,
               .mesh = stress_.mesh,
               .seed = run_.seed,
               .timeout = report_.timeout,
               .threads = run_.threads,
               .on_gpus = on_gpu,
               .copies_in_process = run_.platform->backend == "shm",
               .corrupt = stress_.corrupt};
    return absl::OkStatus();
  }

  absl::Status run_trials() {
    (stress_.json ? std::cerr : std::cout) << heading_of(report_) << std::flush;
    const absl::Duration start = detail::monotonic_now();
    for (int64_t done = 0; options_.trial ? done == 0 : stress_.wants_more(done, run_.elapsed);
         ++done) {
      run_.interrupted = interruption() != 0;
      report_.gave_up = run_.failures.size() >= kMostFailures;
      if (run_.interrupted || report_.gave_up) break;
      show_progress(detail::text(done, " trials, ", run_.failures.size(), " failed"));
      FUNCOL_RETURN_IF_ERROR(run_and_count(options_.trial.value_or(done)));
      run_.elapsed = detail::monotonic_now() - start;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status run_and_count(int64_t index) {
    for (Trial trial = generate_trial(trials_, index);; trial.timeout *= 4, ++report_.repeats) {
      FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
      absl::Cleanup remove = [&] { workspace.remove(); };
      FUNCOL_ASSIGN_OR_RETURN(const Observation seen,
                              run_trial(trial, stress_.job.backend, workspace, hang_limit(trial)));
      const TrialResult result = check_trial(trial, seen);
      if (result.inconclusive && trial.timeout < kPatientFactor * report_.timeout) continue;
      report_.count(trial.fault.kind, result);
      if (result.findings.empty()) return absl::OkStatus();

      std::move(remove).Cancel();
      run_.failures.push_back(account_of(detail::text("seed-", run_.seed, "-trial-", index), trial,
                                         result, workspace.folder(), command_for(index)));
      show_progress("");
      if (!stress_.json) std::cout << run_.failures.back().text() << std::flush;
      return absl::OkStatus();
    }
  }

  std::vector<std::string> command_for(int64_t index) const {
    std::vector<std::string> words = {"funcol", "stress"};
    const auto add = [&](const char* flag, const auto& value) {
      words.insert(words.end(), {flag, detail::text(value)});
    };
    add("--faults", absl::StrJoin(options_.kinds, ",", [](std::string* list, FaultKind kind) {
          *list += name_of(kind);
        }));
    add("--seed", run_.seed);
    add("--trial", index);
    add("-n", run_.ranks);
    // Joined, since a dim's name may start with a dash.
    if (stress_.mesh) words.push_back(detail::text("--mesh=", mesh_text(*stress_.mesh)));
    add("--backend", run_.platform->backend == "shm+net" ? "auto" : run_.platform->backend);
    if (run_.threads) words.emplace_back("--threads");
    if (options_.timeout) add("--timeout", *options_.timeout);
    if (stress_.corrupt) add("--inject", "corrupt");
    return words;
  }

  const StressOptions& stress_;
  const FaultOptions& options_;
  FaultReport& report_;
  RunSummary& run_;
  TrialOptions trials_;
};

}  // namespace

int run_fault_trials(const StressOptions& stress, const FaultOptions& options) {
  const absl::StatusOr<RunSummary> begun = begin_trials(stress);
  if (!begun.ok()) return complain(begun.status(), kExitBadUsage);
  catch_interruptions();
  FaultReport report = {*begun};
  FaultRun run(stress, options, report);
  if (const absl::Status prepared = run.prepare(); !prepared.ok()) {
    return complain_of_start(prepared);
  }
  const absl::Status status = run.run_trials();
  show_progress("");
  std::cout << (stress.json ? json_of(report) : summary_of(report)) << std::flush;
  return report.run.finish(stress, "funcol stress --faults", "funcol.faults", "trials", status);
}

}  // namespace funcol::tools::faults
