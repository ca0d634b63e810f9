// Kills, stalls or briefly pauses one rank at each step of a job on the real NCCL, and checks what
// the others are told as `funcol stress --faults` does. It runs only on the harness.
#include <sys/mman.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "base/status.h"
#include "faults/checker.h"
#include "faults/watch.h"
#include "stress/random.h"
#include "trial_program.h"

namespace funcol::test {
namespace {

using namespace tools::faults;

constexpr std::array kKinds = {FaultKind::kKill, FaultKind::kStall, FaultKind::kKill,
                               FaultKind::kPause};
// Longer than the ten seconds that a teardown may wait for a stalled rank.
constexpr absl::Duration kAllowance = absl::Seconds(30);

struct Settings {
  int ranks = 4;
  uint64_t seed = 1;
  int first = 0;
  int count = 24;
  double timeout_seconds = 3;
};

class Trials {
 public:
  explicit Trials(const Settings& settings)
      : settings_(settings),
        counts_(static_cast<CallCounts*>(mmap(nullptr, sizeof(CallCounts), PROT_READ | PROT_WRITE,
                                              MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}

  // Returns whether every trial passed.
  absl::StatusOr<bool> run() {
    // First run with no fault, to learn how many calls each phase makes.
    FUNCOL_ASSIGN_OR_RETURN(bool passed, run_one("the rehearsal", make_trial(), {}));
    if (!passed) return false;
    std::map<std::string, int> tally;
    int failed = 0;
    for (int index = settings_.first; index < settings_.first + settings_.count; ++index) {
      tools::Random random(tools::split_mix(settings_.seed, index));
      const size_t phase = index % kPhaseNames.size();
      const Aim aim = {static_cast<Phase>(phase), 1 + random.below((*counts_)[phase])};
      Trial trial = make_trial();
      trial.fault.kind = kKinds[(index / kPhaseNames.size() + phase) % kKinds.size()];
      trial.fault.victim = random.below(settings_.ranks);
      trial.fault.pause = trial.timeout * random.between(1, 25) / 100;
      const std::string what = detail::text(name_of(trial.fault.kind), " in ", kPhaseNames[phase]);
      FUNCOL_ASSIGN_OR_RETURN(passed,
                              run_one(detail::text("trial ", index, ", ", what, ", of rank ",
                                                   trial.fault.victim, " at call ", aim.nth_call),
                                      trial, aim));
      ++tally[what];
      failed += passed ? 0 : 1;
    }
    for (const auto& [what, count] : tally) std::cout << what << ": " << count << '\n';
    std::cout << settings_.count - failed << " passed, " << failed << " failed, on "
              << settings_.ranks << " ranks with no GPU\n";
    return failed == 0;
  }

 private:
  Trial make_trial() const {
    return {.plan = tools::Plan(tools::MeshSpec::make({"all"}, {settings_.ranks}).value()),
            .timeout = absl::Seconds(settings_.timeout_seconds)};
  }

  absl::StatusOr<bool> run_one(const std::string& name, const Trial& trial, Aim aim) {
    FUNCOL_ASSIGN_OR_RETURN(Workspace workspace, Workspace::make());
    const auto play = [&](int rank, SharedState& shared) {
      const CallCounts counts = play_rank(trial, aim, rank, shared);
      if (rank == 0 && trial.fault.kind == FaultKind::kNone) *counts_ = counts;
    };
    FUNCOL_ASSIGN_OR_RETURN(Observation seen,
                            watch_trial(trial, workspace, 4 * trial.timeout + kAllowance, play));
    // From the shrink on, a rank may finish without needing the victim again.
    for (RankOutcome& outcome : seen.ranks) {
      if (aim.phase >= Phase::kShrink && outcome.errors.empty()) outcome.reported = false;
    }
    const std::vector<Finding> findings = check_trial(trial, seen).findings;
    if (findings.empty()) {
      workspace.remove();
      return true;
    }
    std::cout << name << " failed; see " << workspace.folder().string() << '\n';
    for (const Finding& finding : findings) {
      std::cout << "  " << kViolationNames[static_cast<size_t>(finding.violation)] << ": "
                << finding.message << '\n';
    }
    return false;
  }

  const Settings settings_;
  // Shared with the ranks' processes.
  CallCounts* counts_;
};

int run_trials(int argc, char** argv) {
  Settings settings;
  CLI::App parser("Kills or pauses a rank at each step of a job on the real NCCL, with no GPU");
  parser.add_option("-n", settings.ranks, "Ranks")->check(CLI::Range(2, 8));
  parser.add_option("--seed", settings.seed, "Fixes each trial's victim and aim");
  parser.add_option("--first", settings.first, "The first trial")->check(CLI::NonNegativeNumber);
  parser.add_option("--trials", settings.count, "How many")->check(CLI::PositiveNumber);
  parser.add_option("--timeout", settings.timeout_seconds, "The groups' timeout, in seconds")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(parser, argc, argv);
  const absl::StatusOr<bool> passed =
      std::getenv("FUNCOL_REAL_NCCL_LIBRARY") != nullptr
          ? Trials(settings).run()
          : detail::invalid("run this under `tools/dev with-real-nccl`");
  if (!passed.ok()) std::cerr << passed.status().message() << '\n';
  return passed.value_or(false) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace funcol::test

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test, as it should.
int main(int argc, char** argv) { return funcol::test::run_trials(argc, argv); }
