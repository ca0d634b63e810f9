#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <set>

#include "base/status.h"
#include "common/command.h"
#include "common/output.h"
#include "faults/run.h"
#include "stress/stress.h"
#include "workload/job/job_flags.h"

namespace funcol::tools {
namespace {

constexpr int kMostJobs = 256;

// CLI11's own conversion reads 010 as 8, and wraps or clamps what does not fit.
template <class Integer, class Target>
CLI::Option* add_integer_flag(CLI::App& parser, const std::string& name, Target& target,
                              Integer low, Integer high, const std::string& help) {
  const auto read = [name, &target, low, high](const std::string& words) {
    Integer value = 0;
    if (!absl::SimpleAtoi(words, &value) || value < low || value > high) {
      throw CLI::ValidationError(
          name, detail::text(words, " is not a whole number from ", low, " to ", high));
    }
    target = value;
  };
  return parser.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_program_flags(CLI::App& parser, StressOptions& options) {
  add_integer_flag(
      parser, "-n,--ranks", options.ranks, 1, kMaxCaseRanks,
      detail::text("Ranks to start (default: the mesh's size, or ", kDefaultStressRanks, ")"));
  const auto read_mesh = [&options](const std::string& words) {
    const absl::StatusOr<MeshSpec> mesh = parse_mesh(words);
    if (!mesh.ok()) throw CLI::ValidationError("--mesh", std::string(mesh.status().message()));
    options.mesh = *mesh;
  };
  parser
      .add_option_function<std::string>("--mesh", read_mesh,
                                        "One mesh for all cases (default: random meshes)")
      ->type_name("NAME=SIZE,...");
  add_integer_flag(parser, "--seed", options.seed, uint64_t{0},
                   std::numeric_limits<uint64_t>::max(),
                   "Fixes the programs (default: random, and printed)");
  CLI::Option* cases = add_integer_flag(
      parser, "--cases", options.cases, int64_t{1}, std::numeric_limits<int64_t>::max(),
      detail::text("Programs to run (default: ", options.cases, ")"));
  add_duration_flag(
      parser, "--duration", [&options](absl::Duration duration) { options.duration = duration; },
      "Run for this long, such as 30s or 10m")
      ->excludes(cases);
  parser
      .add_option_function<std::string>(
          "--inject", [&options](const std::string& /*fault*/) { options.corrupt = true; },
          "Damage one rank's data on purpose; the run must fail")
      ->check(CLI::IsMember({"corrupt"}))
      ->type_name("FAULT");
}

void add_report_flags(CLI::App& parser, StressOptions& options) {
  parser.add_flag("--json", options.json, "Print one JSON object in place of the text");
  parser.add_option("--junit", options.junit_file, "Also write a JUnit XML report")
      ->type_name("FILE");
  parser
      .add_option("--failure-file", options.failure_file,
                  "Where a failing case goes (default: funcol-seed-S-case-K.jsonl)")
      ->type_name("FILE");
}

std::vector<int> read_hosts(const std::string& words) {
  const std::vector<std::string> counts = absl::StrSplit(words, ',');
  std::vector<int> hosts;
  for (const std::string& count : counts) {
    int& ranks = hosts.emplace_back();
    if (counts.size() < 2 || !absl::SimpleAtoi(count, &ranks) || ranks < 1 ||
        ranks > faults::kMaxTrialRanks) {
      throw CLI::ValidationError(
          "--hosts", detail::text('"', printable(words),
                                  "\" is not two or more counts of ranks, such as 2,2,2"));
    }
  }
  return hosts;
}

// Call this last, since the fault flags refer to flags that they exclude.
void add_fault_flags(CLI::App& parser, faults::FaultOptions& options) {
  // The order of the kinds makes no difference.
  const auto read_kinds = [&options](const std::string& words) {
    using enum faults::FaultKind;
    constexpr std::array kChoices = {kKill, kStall, kMismatch, kCut};
    std::set<faults::FaultKind> kinds;
    for (const std::string& name : std::vector<std::string>(absl::StrSplit(words, ','))) {
      const auto* kind =
          std::ranges::find_if(kChoices, [&](auto choice) { return name_of(choice) == name; });
      if (kind == kChoices.end()) {
        throw CLI::ValidationError(
            "--faults",
            detail::text('"', printable(name), "\" is not kill, stall, mismatch or cut"));
      }
      kinds.insert(*kind);
    }
    options.kinds.assign(kinds.begin(), kinds.end());
  };
  CLI::Option* kinds =
      parser
          .add_option_function<std::string>(
              "--faults", read_kinds,
              "Run trials that each kill, stall or mismatch one rank, or cut the network")
          ->type_name("KIND,...")
          ->excludes("--failure-file")
          ->excludes("--shared-folder");
  add_integer_flag(parser, "--trial", options.trial, int64_t{0},
                   std::numeric_limits<int64_t>::max(), "Run only this trial")
      ->needs(kinds)
      ->needs("--seed")
      ->excludes("--cases")
      ->excludes("--duration");
  parser
      .add_option_function<std::string>(
          "--hosts", [&options](const std::string& words) { options.hosts = read_hosts(words); },
          "Run each trial on hosts made of network namespaces, with so many ranks each")
      ->type_name("N,N,...")
      ->needs(kinds)
      ->excludes("--ranks")
      ->excludes("--backend")
      ->excludes("--threads");
  add_integer_flag(parser, "--jobs", options.jobs, 1, kMostJobs,
                   "Trials to run at once (default: 1)")
      ->needs(kinds);
}

}  // namespace

Command add_stress_command(CLI::App& app) {
  const auto options = std::make_shared<StressOptions>();
  const auto fault_options = std::make_shared<faults::FaultOptions>();
  CLI::App* parser =
      app.add_subcommand("stress", "Check random programs of collectives against a reference.");
  add_program_flags(*parser, *options);
  add_report_flags(*parser, *options);
  add_job_flags(*parser, options->job);
  add_fault_flags(*parser, *fault_options);
  parser->footer(R"(It stops at the first failure, shrinks the case and saves it for funcol replay.
Under a launcher it joins that job, and rank 0 reports.
With --faults it checks that every rank is told the true cause of a fault, and times that.

Examples:
  funcol stress -n 4
  funcol stress -n 8 --mesh dp=2,tp=4 --duration 10m --junit stress.xml
  funcol stress -n 2 --seed 7 --inject corrupt
  funcol stress --faults kill,stall,mismatch --mesh dp=2,tp=2
  funcol stress --faults kill,stall,cut --hosts 2,2,2 --jobs 4
  funcol run -n 8 -- funcol stress --cases 1000

Exit status: 0 good, 1 a check failed, 2 bad usage.)");
  return {parser, [parser, options, fault_options] {
            if (fault_options->kinds.empty()) {
              return with_job(options->job, [&](Job& job) { return stress(*options, job); });
            }
            if (parser->count("--timeout") > 0) fault_options->timeout = options->job.timeout;
            return faults::run_fault_trials(*options, *fault_options);
          }};
}

}  // namespace funcol::tools
