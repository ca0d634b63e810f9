#include "faults/run.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <list>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "faults/generator.h"
#include "faults/rank.h"
#include "faults/report.h"
#include "launch/launcher.h"
#include "net/libfabric.h"

namespace funcol::tools::faults {
namespace {

// Only this simulator needs --threads. On the real NCCL with simulated CUDA, ranks are processes.
constexpr char kSimulatorDevice[] = "funcol simulator";
constexpr absl::Duration kHostTimeout = absl::Milliseconds(300);
constexpr absl::Duration kAcrossHostsTimeout = absl::Milliseconds(500);
constexpr absl::Duration kSimulatorTimeout = absl::Milliseconds(500);
// This timeout has to cover making contexts and connecting.
constexpr absl::Duration kGpuTimeout = absl::Seconds(20);
// Added to a few timeouts to make a trial's deadline.
constexpr absl::Duration kHangAllowance = absl::Seconds(20);
// Each failure keeps a folder, and may have waited for a deadline.
constexpr size_t kMostFailures = 20;
constexpr int kMostRepeats = 2;

// Each rank's host.
std::vector<int> hosts_of_ranks(const std::vector<int>& ranks_on_hosts) {
  std::vector<int> hosts;
  for (int host = 0; host < std::ssize(ranks_on_hosts); ++host) {
    hosts.insert(hosts.end(), ranks_on_hosts[host], host);
  }
  return hosts;
}

absl::StatusOr<RunSummary> begin_trials(const StressOptions& options, const FaultOptions& faults) {
  if (started_by_launcher()) {
    return detail::invalid("--faults starts its own ranks, and cannot be used under a launcher");
  }
  if (faults.hosts.empty() && std::ranges::count(faults.kinds, FaultKind::kCut) > 0) {
    return detail::invalid("a cut needs hosts: add --hosts, such as --hosts 2,2,2");
  }
  const int ranks = faults.hosts.empty() ? options.ranks_to_start()
                                         : static_cast<int>(hosts_of_ranks(faults.hosts).size());
  if (options.mesh && options.mesh->size() != ranks) {
    return detail::invalid("the mesh has ", options.mesh->size(), " ranks, but ",
                           faults.hosts.empty() ? "-n is " : "--hosts has ", ranks);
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
absl::StatusOr<Platform> probe_platform(std::string_view backend, int ranks,
                                        const std::vector<int>& hosts = {}) {
  const Trial idle = {.plan = Plan(MeshSpec::make({"all"}, {ranks}).value()),
                      .timeout = kGpuTimeout,
                      .hosts = hosts};
  FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
  const absl::Cleanup remove = [&] { workspace.remove(); };
  FUNCOL_ASSIGN_OR_RETURN(const RunningTrial running,
                          start_trial(idle, backend, workspace, hang_limit(idle)));
  FUNCOL_ASSIGN_OR_RETURN(const Observation seen, running.finish());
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
    FUNCOL_ASSIGN_OR_RETURN(run_.platform, probe_platform(backend(), 1));
    const bool on_gpu = run_.platform->device != to_string(Device::cpu());
    // The route between ranks shows only when there are several ranks.
    const std::vector<int> hosts = hosts_of_ranks(options_.hosts);
    if (!on_gpu) {
      FUNCOL_ASSIGN_OR_RETURN(run_.platform, probe_platform(backend(), run_.ranks, hosts));
    }
    // The ranks inherit the library, which would take each of them longer to load than a trial
    // runs.
    if (!hosts.empty() || absl::EndsWith(run_.platform->backend, "net")) {
      FUNCOL_RETURN_IF_ERROR(detail::net::load_libfabric());
    }
    const bool simulated = run_.platform->device == kSimulatorDevice;
    if (simulated && !run_.threads) {
      return detail::invalid("the simulator's ranks must share a process: add --threads");
    }
    // Otherwise the simulator would end the process at the calls that a fault leaves unmatched.
    if (simulated) setenv("FUNCOL_SIM_HANG", "1", 1);
    report_.hosts = options_.hosts;
    report_.timeout = options_.timeout.value_or(simulated       ? kSimulatorTimeout
                                                : on_gpu        ? kGpuTimeout
                                                : hosts.empty() ? kHostTimeout
                                                                : kAcrossHostsTimeout);
    trials_ = {.kinds = options_.kinds,
               .ranks = run_.ranks,
               .mesh = stress_.mesh,
               .seed = run_.seed,
               .timeout = report_.timeout,
               .threads = run_.threads,
               .on_gpus = on_gpu,
               .copies_in_process = run_.platform->backend == "shm",
               .corrupt = stress_.corrupt,
               .hosts = hosts};
    return absl::OkStatus();
  }

  absl::Status run_trials() {
    (stress_.json ? std::cerr : std::cout) << heading_of(report_) << std::flush;
    const absl::Duration start = detail::monotonic_now();
    absl::Status status;
    for (int64_t begun = 0;;) {
      if (status.ok() && std::ssize(running_) < options_.jobs && wants_more(begun)) {
        const int64_t index = options_.trial.value_or(begun);
        ++begun;
        status = start_attempt(index, generate_trial(trials_, index), 0);
      } else if (running_.empty()) {
        return status;
      } else {
        show_progress(detail::text(begun, " trials, ", run_.failures.size(), " failed"));
        status.Update(conclude(take_ended()));
        run_.elapsed = detail::monotonic_now() - start;
      }
    }
  }

 private:
  // One run of a trial.
  struct Attempt {
    int64_t index;
    Trial trial;
    int repeats;
    Workspace workspace;
    RunningTrial running;
  };

  std::string backend() const { return options_.hosts.empty() ? stress_.job.backend : "auto"; }

  bool wants_more(int64_t begun) {
    if (options_.trial ? begun > 0 : !stress_.wants_more(begun, run_.elapsed)) return false;
    run_.interrupted = interruption() != 0;
    report_.gave_up = run_.failures.size() >= kMostFailures;
    return !run_.interrupted && !report_.gave_up;
  }

  absl::Status start_attempt(int64_t index, Trial trial, int repeats) {
    FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
    absl::Cleanup remove = [&] { workspace.remove(); };
    FUNCOL_ASSIGN_OR_RETURN(RunningTrial running,
                            start_trial(trial, backend(), workspace, hang_limit(trial)));
    std::move(remove).Cancel();
    running_.push_back(
        {index, std::move(trial), repeats, std::move(workspace), std::move(running)});
    return absl::OkStatus();
  }

  // Waits for any supervisor to end.
  Attempt take_ended() {
    auto ended = running_.end();
    while (ended == running_.end()) {
      const pid_t child = waitpid(-1, nullptr, 0);
      // If SIGCHLD is ignored, waitpid fails once every child has ended.
      const bool all_ended = child < 0 && errno != EINTR;
      ended = std::ranges::find_if(running_, [&](const Attempt& attempt) {
        return all_ended || attempt.running.supervisor() == child;
      });
    }
    Attempt attempt = std::move(*ended);
    running_.erase(ended);
    return attempt;
  }

  // Counts the attempt, or starts its repeat.
  absl::Status conclude(Attempt attempt) {
    absl::Cleanup remove = [&] { attempt.workspace.remove(); };
    FUNCOL_ASSIGN_OR_RETURN(const Observation seen, attempt.running.observation());
    Trial& trial = attempt.trial;
    const TrialResult result = check_trial(trial, seen);
    const bool impatient = trial.timeout < kPatientFactor * report_.timeout;
    if (result.inconclusive && attempt.repeats < kMostRepeats &&
        (impatient || result.findings[0].violation == Violation::kLateError)) {
      if (impatient) trial.timeout *= 4;
      ++report_.repeats;
      return start_attempt(attempt.index, std::move(trial), attempt.repeats + 1);
    }
    report_.count(trial.fault.kind, result);
    if (result.findings.empty()) return absl::OkStatus();

    std::move(remove).Cancel();
    run_.failures.push_back(account_of(detail::text("seed-", run_.seed, "-trial-", attempt.index),
                                       trial, result, attempt.workspace.folder(),
                                       command_for(attempt.index)));
    show_progress("");
    if (!stress_.json) std::cout << run_.failures.back().text() << std::flush;
    return absl::OkStatus();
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
    if (options_.hosts.empty()) {
      add("-n", run_.ranks);
    } else {
      add("--hosts", absl::StrJoin(options_.hosts, ","));
    }
    // Joined, since a dim's name may start with a dash.
    if (stress_.mesh) words.push_back(detail::text("--mesh=", mesh_text(*stress_.mesh)));
    if (options_.hosts.empty()) {
      add("--backend", run_.platform->backend == "shm+net" ? "auto" : run_.platform->backend);
    }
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
  std::list<Attempt> running_;
};

}  // namespace

int run_fault_trials(const StressOptions& stress, const FaultOptions& options) {
  const absl::StatusOr<RunSummary> begun = begin_trials(stress, options);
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
