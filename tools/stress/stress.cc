#include "stress/stress.h"

#include <unistd.h>

#include <cerrno>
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

// A line on standard error that is rewritten in place, if that is a terminal.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { show(""); }

  bool due() const { return next_.passed(); }
  void show(const std::string& line) {
    if (on_terminal_) std::cerr << text("\r\033[K", line);
    next_ = detail::Deadline(absl::Milliseconds(200));
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  detail::Deadline next_{absl::ZeroDuration()};
};

absl::StatusOr<int> choose_ranks(const StressOptions& options, const Job& job) {
  const int ranks = job.fixed_size().value_or(
      options.ranks.value_or(options.mesh ? options.mesh->size() : kDefaultStressRanks));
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
  const std::string elapsed = text(absl::ToInt64Seconds(report.elapsed), "s");
  return options.duration
             ? text(report.passed, " cases passed, ", elapsed, " of ", *options.duration)
             : text(report.passed, " of ", options.cases, " cases passed, ", elapsed);
}

void run_cases(const StressOptions& options, Job& job, StressReport& report) {
  const GeneratorOptions generator = {report.ranks, options.mesh, report.seed};
  const absl::Duration start = detail::monotonic_now();
  Progress progress;
  while (options.duration ? report.elapsed < *options.duration : report.passed < options.cases) {
    report.interrupted = interruption() != 0;
    if (report.interrupted) return;
    const int64_t index = report.passed;
    const std::string id = text("seed-", report.seed, "-case-", index);
    const auto run = [&](const auto& subject, const std::string& line) {
      const Verdict verdict = job.run(line);
      report.elapsed = detail::monotonic_now() - start;
      report.interrupted = verdict.interrupted();
      if (report.interrupted) return;
      report.coverage.add(subject);
      if (verdict.passed()) return;
      progress.show(text(id, " failed; shrinking it"));
      report.failure = investigate(job, subject, id, verdict);
    };
    const bool corrupt = options.corrupt && index == 0;
    if (is_layout_case(report.seed, index)) {
      const LayoutProgram program =
          corrupt ? generate_corrupted_layouts(generator) : generate_layouts(generator, index);
      run(program, program_line(program, id));
    } else {
      const Plan plan = corrupt ? generate_corrupted(generator) : generate(generator, index);
      run(plan, program_line(plan.program(), id));
    }
    if (report.failure || report.interrupted) return;
    ++report.passed;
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
  if (!options.junit_file.empty()) {
    const absl::Status written = write_file(options.junit_file, report_junit(report));
    if (!written.ok()) return complain(written, kExitCheckFailed);
  }
  if (report.failure) return kExitCheckFailed;
  return report.interrupted ? 128 + interruption() : kExitGood;
}

StressFailure job_failure(const char* when, const absl::Status& status) {
  return {.id = when, .verdict = verdict_of(Verdict::Kind::kLostRank, status)};
}

}  // namespace

int stress(const StressOptions& options, Job& job) {
  const absl::StatusOr<int> ranks = choose_ranks(options, job);
  if (!ranks.ok()) return complain(ranks.status(), kExitBadUsage);
  // Tried now, so that a long run does not end with nowhere to report, or leave an old report.
  if (!options.junit_file.empty()) {
    const absl::Status written = write_file(options.junit_file, "");
    if (!written.ok()) return complain(written, kExitBadUsage);
  }
  StressReport report = {.seed = options.seed.value_or(std::random_device()()),
                         .ranks = *ranks,
                         .threads = options.threads};
  const absl::StatusOr<Platform> started = job.start(*ranks);
  if (is_bad_request(started.status())) return complain(started.status(), kExitBadUsage);
  if (!started.ok()) {
    report.failure = job_failure("start", started.status());
    return conclude(options, report);
  }
  report.platform = *started;
  catch_interruptions();
  (options.json ? std::cerr : std::cout)
      << text("funcol stress: seed ", report.seed, ", ", *ranks,
              *ranks == 1 ? " rank, " : " ranks, ", describe(*started))
      << std::endl;
  run_cases(options, job, report);
  if (report.failure) save_case(options, *report.failure);
  if (const absl::Status stopped = job.stop(); !stopped.ok() && !report.failure) {
    report.failure = job_failure("end", stopped);
  }
  return conclude(options, report);
}

}  // namespace funcol::tools
