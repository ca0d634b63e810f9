#include "stress/failure.h"

#include "base/deadline.h"
#include "base/status.h"
#include "common/interruption.h"
#include "common/output.h"
#include "stress/shrink.h"
#include "workload/layouts/layout_json.h"
#include "workload/program/program_json.h"

namespace funcol::tools {
namespace {

using detail::text;

constexpr absl::Duration kShrinkingTime = absl::Minutes(1);
constexpr int kMostReruns = 20;

int64_t input_elements(const Program& program) {
  int64_t elements = 0;
  for (const Step& step : program.steps) {
    for (const Part& part : step.parts) {
      for (const Input& input : part.inputs)
        elements += input.has_values() ? product(input.shape) : 0;
    }
  }
  return elements;
}

int64_t input_elements(const LayoutProgram& program) { return product(program.terms().shape); }

template <class AnyProgram>
std::string size_of(const AnyProgram& program) {
  return text(counted(std::ssize(program.steps), "step"), ", ",
              counted(program.mesh.size(), "rank"), " and ",
              counted(input_elements(program), "input element"));
}

// Runs variants of a failed case, and keeps the last variant that failed in the same way.
class Reruns {
 public:
  Reruns(Job& job, StressFailure& failure)
      : job_(job), failure_(failure), lost_(failure.verdict.kind == Verdict::Kind::kLostRank) {}

  bool exhausted() const {
    return deadline_.passed() || interruption() != 0 || (lost_ && !job_.restarts());
  }

  template <class AnyProgram>
  RerunResult run(const AnyProgram& program, int tries) {
    const std::string line = program_line(with_explicit_data(program), failure_.id);
    for (int attempt = 0; attempt < tries; ++attempt) {
      if (exhausted()) return RerunResult::kGiveUp;
      const Verdict verdict = job_.run(line);
      ++runs_;
      lost_ |= verdict.kind == Verdict::Kind::kLostRank;
      if (verdict.kind != failure_.verdict.kind) continue;
      failure_.line = line;
      failure_.shrunk_verdict = verdict;
      return RerunResult::kStillFails;
    }
    return RerunResult::kDoesNotFail;
  }

  int runs() const { return runs_; }

 private:
  Job& job_;
  StressFailure& failure_;
  bool lost_;
  int runs_ = 0;
  detail::Deadline deadline_{kShrinkingTime};
};

// `subject` is `program` in the form that `shrink` takes.
template <class Subject, class AnyProgram>
StressFailure rerun_and_shrink(Job& job, const Subject& subject, const AnyProgram& program,
                               const std::string& id, const Verdict& verdict) {
  StressFailure failure = {
      .id = id, .verdict = verdict, .line = program_line(with_explicit_data(program), id)};
  Reruns reruns(job, failure);
  if (reruns.run(program, kMostReruns) != RerunResult::kStillFails) {
    failure.shrinking =
        reruns.runs() == 0
            ? "Not shrunk, since the job could not go on."
            : text("Not shrunk, since ", counted(reruns.runs(), "more run"),
                   " did not fail so. The cause may lie in timing or in earlier cases.");
    return failure;
  }
  // A failure that was slow to come back gets as many chances in each variant.
  const int tries = reruns.runs();
  const AnyProgram smallest =
      shrink(subject, [&](const AnyProgram& variant) { return reruns.run(variant, tries); });
  failure.shrinking = text("Shrunk from ", size_of(program), " to ", size_of(smallest),
                           reruns.exhausted() ? ", stopping early:" : ":");
  return failure;
}

}  // namespace

StressFailure investigate(Job& job, const Plan& plan, const std::string& id,
                          const Verdict& verdict) {
  return rerun_and_shrink(job, plan, plan.program(), id, verdict);
}

StressFailure investigate(Job& job, const LayoutProgram& program, const std::string& id,
                          const Verdict& verdict) {
  return rerun_and_shrink(job, program, program, id, verdict);
}

}  // namespace funcol::tools
