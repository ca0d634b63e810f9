#include "stress/stress.h"

#include <iostream>
#include <random>

#include "base/deadline.h"
#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/output.h"
#include "stress/failure.h"
#include "stress/generator.h"
#include "stress/report.h"
#include "workload/layouts/layout_json.h"
#include "workload/program/program_json.h"

namespace funcol::tools {
namespace {

using detail::invalid;
using detail::text;

absl::StatusOr<int> choose_ranks(const StressOptions& options, const Job& job) {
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
  return ranks;
}

std::string progress_line(const StressOptions& options, const StressReport& report) {
  const std::string elapsed = text(absl::ToInt64Seconds(report.run.elapsed), "s");
  return options.duration
             ? text(report.run.passed, " cases passed, ", elapsed, " of ", *options.duration)
             : text(report.run.passed, " of ", options.cases, " cases passed, ", elapsed);
}

void run_cases(const StressOptions& options, Job& job, StressReport& report) {
  const GeneratorOptions generator = {report.run.ranks, options.mesh, report.run.seed};
  const absl::Duration start = detail::monotonic_now();
  ProgressLine progress;
  while (options.wants_more(report.run.passed, report.run.elapsed)) {
    report.run.interrupted = interruption() != 0;
    if (report.run.interrupted) return;
    const int64_t index = report.run.passed;
    const std::string id = text("seed-", report.run.seed, "-case-", index);
    const auto run = [&](const auto& subject, const std::string& line) {
      const Verdict verdict = job.run(line);
      report.run.elapsed = detail::monotonic_now() - start;
      report.run.interrupted = verdict.interrupted();
      if (report.run.interrupted) return;
      report.coverage.add(subject);
      if (verdict.passed()) return;
      progress.show(text(id, " failed; shrinking it"));
      report.failure = investigate(job, subject, id, verdict);
    };
    const bool corrupt = options.corrupt && index == 0;
    if (is_layout_case(report.run.seed, index)) {
      const LayoutProgram program =
          corrupt ? generate_corrupted_layouts(generator) : generate_layouts(generator, index);
      run(program, program_line(program, id));
    } else {
      const Plan plan = corrupt ? generate_corrupted(generator) : generate(generator, index);
      run(plan, program_line(plan.program(), id));
    }
    if (report.failure || report.run.interrupted) return;
    ++report.run.passed;
    if (progress.due()) progress.show(progress_line(options, report));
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

int conclude(const StressOptions& options, const StressReport& report) {
  std::cout << (options.json ? report_json(report) : report_text(report)) << std::flush;
  const absl::Status saved = save_junit(options.junit_file, report_junit(report));
  return saved.ok() ? report.run.exit_status(report.failure.has_value())
                    : complain(saved, kExitCheckFailed);
}

StressFailure job_failure(const char* when, const absl::Status& status) {
  return {.id = when, .verdict = verdict_of(Verdict::Kind::kLostRank, status)};
}

}  // namespace

int stress(const StressOptions& options, Job& job) {
  const absl::StatusOr<int> ranks = choose_ranks(options, job);
  if (!ranks.ok()) return complain(ranks.status(), kExitBadUsage);
  if (const absl::Status saved = save_junit(options.junit_file, ""); !saved.ok()) {
    return complain(saved, kExitBadUsage);
  }
  StressReport report;
  report.run.seed = options.seed.value_or(std::random_device()());
  report.run.ranks = *ranks;
  report.run.threads = options.threads;
  const absl::StatusOr<Platform> started = job.start(*ranks);
  if (is_bad_request(started.status())) return complain(started.status(), kExitBadUsage);
  if (!started.ok()) {
    report.failure = job_failure("start", started.status());
    return conclude(options, report);
  }
  report.run.platform = *started;
  catch_interruptions();
  (options.json ? std::cerr : std::cout) << text("funcol stress: seed ", report.run.seed, ", ",
                                                 counted(*ranks, "rank"), ", ", describe(*started))
                                         << std::endl;
  run_cases(options, job, report);
  if (report.failure) save_case(options, *report.failure);
  if (const absl::Status stopped = job.stop(); !stopped.ok() && !report.failure) {
    report.failure = job_failure("end", stopped);
  }
  return conclude(options, report);
}

}  // namespace funcol::tools
