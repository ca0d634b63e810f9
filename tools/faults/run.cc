#include "faults/run.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <random>
#include <set>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/printable.h"
#include "faults/generator.h"
#include "faults/rank.h"
#include "faults/report.h"
#include "launch/launcher.h"

namespace funcol::tools::faults {
namespace {

constexpr char kSimulatorDevice[] = "funcol simulator";
constexpr absl::Duration kHostTimeout = absl::Milliseconds(300);
constexpr absl::Duration kSimulatorTimeout = absl::Milliseconds(500);
// This timeout has to cover making contexts and connecting.
constexpr absl::Duration kGpuTimeout = absl::Seconds(20);
// Added to a few timeouts to make a trial's deadline.
constexpr absl::Duration kHangAllowance = absl::Seconds(20);
// Each failure keeps a folder, and may have waited for a deadline.
constexpr size_t kMostFailures = 20;

absl::StatusOr<int> count_trial_ranks(const StressOptions& options) {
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
  return ranks;
}

class FaultRun {
 public:
  FaultRun(const StressOptions& stress, const JobOptions& job, const FaultOptions& options)
      : stress_(stress), job_(job), options_(options) {}

  // Finds the platform, and settles what depends on it.
  absl::Status prepare(int ranks) {
    FUNCOL_ASSIGN_OR_RETURN(platform_, probe(1));
    const bool on_gpu = platform_.device != to_string(Device::cpu());
    // The route between ranks shows only when there are several ranks.
    if (!on_gpu) {
      FUNCOL_ASSIGN_OR_RETURN(platform_, probe(ranks));
    }
    const bool simulated = platform_.device == kSimulatorDevice;
    if (simulated && !job_.threads) {
      return detail::invalid("the simulator's ranks must share a process: add --threads");
    }
    // Otherwise the simulator would end the process at the calls that a fault leaves unmatched.
    if (simulated) setenv("FUNCOL_SIM_HANG", "1", 1);
    report_.run.seed = stress_.seed.value_or(std::random_device()());
    report_.run.ranks = ranks;
    report_.run.platform = platform_;
    report_.run.threads = job_.threads;
    report_.timeout = options_.timeout.value_or(simulated ? kSimulatorTimeout
                                                : on_gpu  ? kGpuTimeout
                                                          : kHostTimeout);
    trials_ = {.kinds = options_.kinds,
               .ranks = ranks,
               .mesh = stress_.mesh,
               .seed = report_.run.seed,
               .timeout = report_.timeout,
               .threads = job_.threads,
               .on_gpus = on_gpu,
               .copies_in_process = platform_.backend == "shm",
               .corrupt = stress_.corrupt};
    return absl::OkStatus();
  }

  absl::Status run_trials() {
    (stress_.json ? std::cerr : std::cout) << heading_of(report_) << std::flush;
    const absl::Duration start = detail::monotonic_now();
    for (int64_t done = 0;
         options_.trial ? done == 0 : stress_.wants_more(done, report_.run.elapsed); ++done) {
      report_.run.interrupted = interruption() != 0;
      report_.gave_up = report_.failures.size() >= kMostFailures;
      if (report_.run.interrupted || report_.gave_up) break;
      progress_.show(detail::text(done, " trials, ", report_.failures.size(), " failed"));
      FUNCOL_RETURN_IF_ERROR(run_and_count(options_.trial.value_or(done)));
      report_.run.elapsed = detail::monotonic_now() - start;
    }
    progress_.show("");
    return absl::OkStatus();
  }

  const FaultReport& report() const { return report_; }

 private:
  // Removes the workspace if the trial cannot be run.
  absl::StatusOr<Observation> observe(const Trial& trial, Workspace& workspace) const {
    const absl::Duration limit = 4 * trial.timeout + kHangAllowance * (1 + trial.ranks() / 16);
    absl::StatusOr<Observation> seen = run_trial(trial, job_.backend, workspace, limit);
    if (!seen.ok()) workspace.remove();
    return seen;
  }

  // Calls init in other processes, since this process must keep a single thread to be able to fork.
  absl::StatusOr<Platform> probe(int ranks) const {
    const Trial idle = {.plan = Plan(MeshSpec::make({"all"}, {ranks}).value()),
                        .timeout = kGpuTimeout};
    FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
    FUNCOL_ASSIGN_OR_RETURN(const Observation seen, observe(idle, workspace));
    workspace.remove();
    if (!seen.ranks[0].errors.empty()) return seen.ranks[0].errors[0].status;
    if (seen.platform) return *seen.platform;
    return absl::UnavailableError(
        detail::text("cannot start a rank: ", seen.crashes.empty() ? "it hung" : seen.crashes[0]));
  }

  absl::Status run_and_count(int64_t index) {
    Trial trial = generate_trial(trials_, index);
    while (true) {
      FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
      FUNCOL_ASSIGN_OR_RETURN(const Observation seen, observe(trial, workspace));
      const TrialResult result = check_trial(trial, seen);
      if (result.inconclusive && trial.timeout < kPatientFactor * report_.timeout) {
        workspace.remove();
        ++report_.repeats;
        trial.timeout *= 4;
        continue;
      }
      report_.count(trial.fault.kind, result);
      if (result.findings.empty()) {
        workspace.remove();
      } else {
        note_failure(index, trial, result, workspace);
      }
      return absl::OkStatus();
    }
  }

  void note_failure(int64_t index, const Trial& trial, const TrialResult& result,
                    const Workspace& workspace) {
    const FailedTrial& failure = report_.failures.emplace_back(
        FailedTrial{.id = detail::text("seed-", report_.run.seed, "-trial-", index),
                    .fault = detail::text(name_of(trial.fault.kind), " of rank ",
                                          trial.fault.victim, " (", result.circumstance,
                                          ") on the mesh ", mesh_text(trial.plan.program().mesh),
                                          trial.ranks_linger ? ", where failed ranks stay" : ""),
                    .findings = result.findings,
                    .folder = workspace.folder(),
                    .command = command_for(index)});
    progress_.show("");
    if (!stress_.json) std::cout << account_of(failure) << std::flush;
  }

  std::vector<std::string> command_for(int64_t index) const {
    std::vector<std::string> words = {"funcol", "stress"};
    const auto add = [&](const char* flag, const auto& value) {
      words.insert(words.end(), {flag, detail::text(value)});
    };
    add("--faults", absl::StrJoin(options_.kinds, ",", [](std::string* list, FaultKind kind) {
          *list += name_of(kind);
        }));
    add("--seed", report_.run.seed);
    add("--trial", index);
    add("-n", report_.run.ranks);
    // Joined, since a dim's name may start with a dash.
    if (stress_.mesh) words.push_back(detail::text("--mesh=", mesh_text(*stress_.mesh)));
    add("--backend", platform_.backend == "shm+gloo" ? "auto" : platform_.backend);
    if (job_.threads) words.emplace_back("--threads");
    if (options_.timeout) add("--timeout", *options_.timeout);
    if (stress_.corrupt) add("--inject", "corrupt");
    return words;
  }

  const StressOptions& stress_;
  const JobOptions& job_;
  const FaultOptions& options_;
  TrialOptions trials_;
  Platform platform_;
  FaultReport report_;
  ProgressLine progress_;
};

}  // namespace

absl::StatusOr<std::vector<FaultKind>> parse_fault_kinds(const std::string& words) {
  constexpr std::array kChoices = {FaultKind::kKill, FaultKind::kStall, FaultKind::kMismatch};
  std::set<FaultKind> kinds;
  const std::vector<std::string> names = absl::StrSplit(words, ',');
  for (const std::string& name : names) {
    const auto kind =
        std::ranges::find_if(kChoices, [&](FaultKind choice) { return name_of(choice) == name; });
    if (kind == kChoices.end()) {
      return detail::invalid("\"", printable(name), "\" is not kill, stall or mismatch");
    }
    kinds.insert(*kind);
  }
  return std::vector(kinds.begin(), kinds.end());
}

int run_fault_trials(const StressOptions& stress, const JobOptions& job,
                     const FaultOptions& options) {
  const absl::StatusOr<int> ranks = count_trial_ranks(stress);
  if (!ranks.ok()) return complain(ranks.status(), kExitBadUsage);
  if (const absl::Status saved = save_junit(stress.junit_file, ""); !saved.ok()) {
    return complain(saved, kExitBadUsage);
  }
  catch_interruptions();
  FaultRun run(stress, job, options);
  if (const absl::Status prepared = run.prepare(*ranks); !prepared.ok()) {
    return complain(prepared, is_bad_request(prepared) ? kExitBadUsage : kExitCheckFailed);
  }
  absl::Status status = run.run_trials();
  const FaultReport& report = run.report();
  std::cout << (stress.json ? json_of(report) : summary_of(report)) << std::flush;
  status.Update(save_junit(stress.junit_file, junit_of(report)));
  return status.ok() ? report.run.exit_status(!report.failures.empty())
                     : complain(status, kExitCheckFailed);
}

}  // namespace funcol::tools::faults
