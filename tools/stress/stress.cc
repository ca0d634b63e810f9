#include "stress/stress.h"

#include <absl/strings/str_format.h>

#include <iostream>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/output.h"
#include "stress/coverage.h"
#include "stress/failure.h"
#include "stress/generator.h"
#include "stress/layout_generator.h"
#include "workload/layouts/layout_json.h"
#include "workload/program/program_json.h"

namespace funcol::tools {
namespace {

using detail::invalid;
using detail::text;

constexpr absl::Duration kProgressInterval = absl::Milliseconds(200);

struct StressReport {
  RunSummary run = {};
  Coverage coverage = {};
  // A run ends at its first failure.
  std::optional<StressFailure> failure = {};
};

absl::StatusOr<RunSummary> begin_run(const StressOptions& options, const Job& job) {
  const int ranks = job.fixed_size().value_or(options.ranks_to_start());
  if (options.ranks.value_or(ranks) != ranks) {
    return invalid("-n is ", *options.ranks, ", but the launcher started ", ranks, " ranks");
  }
  if (options.mesh && options.mesh->size() != ranks) {
    return invalid("the mesh has ", options.mesh->size(), " ranks, but the job has ", ranks);
  }
  if (ranks > kMaxCaseRanks) {
    return invalid("the job has ", ranks, " ranks, and the limit is ", kMaxCaseRanks);
  }
  return RunSummary::begin(options, ranks);
}

std::string progress_line(const StressOptions& options, const RunSummary& run) {
  const std::string elapsed = text(absl::ToInt64Seconds(run.elapsed), "s");
  return options.duration ? text(run.passed, " cases passed, ", elapsed, " of ", *options.duration)
                          : text(run.passed, " of ", options.cases, " cases passed, ", elapsed);
}

// Where the ranks share no folder and the user named none, `program` loses its saves.
Verdict run_layouts(const StressOptions& options, Job& job, LayoutProgram& program,
                    const std::string& id, RunSummary& run) {
  if (run.cases_without_saves == 0 || !program.saves()) {
    Verdict verdict = job.run(program_line(program, id));
    if (verdict.kind != Verdict::Kind::kNoSharedFolder || !options.job.shared_folder.empty()) {
      return verdict;
    }
    run.no_saves_cause = verdict.message;
  }
  ++run.cases_without_saves;
  program = without_saves(std::move(program));
  return job.run(program_line(program, id));
}

void run_cases(const StressOptions& options, Job& job, StressReport& report) {
  RunSummary& run = report.run;
  const GeneratorOptions generator = {.ranks = run.ranks,
                                      .mesh = options.mesh,
                                      .seed = run.seed,
                                      .on_gpus = run.platform->device != "cpu"};
  const absl::Duration start = detail::monotonic_now();
  absl::Duration next_progress;
  const auto case_id = [&] { return text("seed-", run.seed, "-case-", run.passed); };
  // Returns whether the case passed. `covered` is `program` in the form that Coverage takes.
  const auto judge = [&](const auto& program, const auto& covered, const Verdict& verdict) {
    const std::string id = case_id();
    run.elapsed = detail::monotonic_now() - start;
    run.interrupted = verdict.interrupted();
    if (run.interrupted) return false;
    if (verdict.kind == Verdict::Kind::kNoSharedFolder) {
      report.failure = {.id = id, .verdict = verdict};
      return false;
    }
    report.coverage.add(covered);
    if (verdict.passed()) return true;
    show_progress(text(id, " failed; shrinking it"));
    report.failure = investigate(job, program, id, verdict);
    return false;
  };
  while (options.wants_more(run.passed, run.elapsed)) {
    run.interrupted = interruption() != 0;
    if (run.interrupted) return;
    const int64_t index = run.passed;
    const bool corrupt = options.corrupt && index == 0;
    // Every fourth case is a layout program.
    if ((run.seed + index) % 4 == 0) {
      LayoutProgram program =
          corrupt ? generate_corrupted_layouts(generator) : generate_layouts(generator, index);
      const Verdict verdict = run_layouts(options, job, program, case_id(), run);
      if (!judge(program, program, verdict)) return;
    } else {
      const Plan plan = corrupt ? generate_corrupted(generator) : generate(generator, index);
      if (!judge(plan.program(), plan, job.run(program_line(plan.program(), case_id())))) return;
    }
    ++run.passed;
    if (run.elapsed < next_progress) continue;
    show_progress(progress_line(options, run));
    next_progress = run.elapsed + kProgressInterval;
  }
}

void save_case(const StressOptions& options, StressFailure& failure) {
  const std::string path =
      options.failure_file.empty() ? text("funcol-", failure.id, ".jsonl") : options.failure_file;
  if (const absl::Status status = write_file(path, failure.line + '\n'); status.ok()) {
    failure.file = path;
  } else {
    complain(status, kExitCheckFailed);
  }
}

int conclude(const StressOptions& options, StressReport& report) {
  auto& [run, coverage, failure] = report;
  if (failure) run.failures.push_back(account_of(*failure, run));
  if (options.json) {
    Json json = run.json().set("steps", coverage.steps());
    std::cout << json.set("coverage", coverage.json()).text() << std::endl;
  } else {
    if (coverage.steps() > 0) {
      std::cout << absl::StrFormat("\nCovered in %d steps and %.1f s:\n%s\n", coverage.steps(),
                                   absl::ToDoubleSeconds(run.elapsed), coverage.table());
    }
    if (run.cases_without_saves > 0) std::cout << printable(run.saves_left_out()) << '\n';
    if (failure) std::cout << run.failures[0].text();
    if (run.interrupted) std::cout << "Interrupted.\n";
    std::cout << run.passed << " passed, " << run.failures.size() << " failed" << std::endl;
  }
  // The file may be gone by the time that anyone reads the JUnit report.
  if (failure && !failure->file.empty()) run.failures[0].lines.push_back(failure->line);
  return run.finish(options, "funcol stress", "funcol.stress", "programs");
}

StressFailure job_failure(const char* when, const absl::Status& status) {
  return {.id = when, .verdict = verdict_of(Verdict::Kind::kLostRank, status)};
}

}  // namespace

int stress(const StressOptions& options, Job& job) {
  const absl::StatusOr<RunSummary> run = begin_run(options, job);
  if (!run.ok()) return complain(run.status(), kExitBadUsage);
  StressReport report = {*run};
  const absl::StatusOr<Platform> started = job.start(run->ranks);
  if (is_bad_request(started.status())) return complain(started.status(), kExitBadUsage);
  if (!started.ok()) {
    report.failure = job_failure("start", started.status());
    return conclude(options, report);
  }
  report.run.platform = *started;
  catch_interruptions();
  (options.json ? std::cerr : std::cout)
      << text("funcol stress: seed ", report.run.seed, ", ", counted(run->ranks, "rank"), ", ",
              describe(*started))
      << std::endl;
  run_cases(options, job, report);
  show_progress("");
  if (report.failure && !report.failure->line.empty()) save_case(options, *report.failure);
  if (const absl::Status stopped = job.stop(); !stopped.ok() && !report.failure) {
    report.failure = job_failure("end", stopped);
  }
  return conclude(options, report);
}

}  // namespace funcol::tools
