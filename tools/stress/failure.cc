#include "stress/failure.h"

#include "base/deadline.h"
#include "base/status.h"
#include "common/interruption.h"
#include "common/output.h"
#include "stress/shrink.h"
#include "workload/layouts/layout_json.h"
#include "workload/program/fill.h"
#include "workload/program/program_json.h"

namespace funcol::tools {
namespace {

using detail::text;

constexpr absl::Duration kShrinkingTime = absl::Minutes(1);
constexpr int kMostReruns = 20;
constexpr int64_t kMostExplicitElements = 64;

// The same program, with the values of its small inputs written out.
Program with_explicit_data(Program program) {
  for (Step& step : program.steps) {
    for (Part& part : step.parts) {
      for (Input& input : part.inputs) {
        if (input.has_values() && product(input.stored_shape()) <= kMostExplicitElements) {
          input.data = stored_values(input, Damage::kIgnored);
        }
      }
    }
  }
  return program;
}

LayoutProgram with_explicit_data(LayoutProgram program) {
  const Input terms = program.terms();
  if (product(terms.stored_shape()) <= kMostExplicitElements) {
    program.data = stored_values(terms, Damage::kIgnored);
  }
  return program;
}

int64_t input_elements(const Program& program) {
  int64_t elements = 0;
  for (const Step& step : program.steps) {
    for (const Part& part : step.parts) {
      for (const Input& input : part.inputs) {
        if (input.has_values()) elements += product(input.shape);
      }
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

// The command runs a case where this run did, since a fault may be one backend's alone.
std::string replay_command(const RunSummary& run) {
  const std::string backend = run.platform.value_or(Platform()).backend;
  const bool named = backend == "nccl" || backend == "net";
  return text("funcol replay", named ? text(" --backend ", backend) : "",
              run.threads ? " --threads" : "");
}

}  // namespace

template <class AnyProgram>
StressFailure investigate(Job& job, const AnyProgram& program, const std::string& id,
                          const Verdict& verdict) {
  StressFailure failure = {
      .id = id, .verdict = verdict, .line = program_line(with_explicit_data(program), id)};
  const detail::Deadline deadline(kShrinkingTime);
  bool rank_lost = verdict.kind == Verdict::Kind::kLostRank;
  const auto exhausted = [&] {
    return deadline.passed() || interruption() != 0 || (rank_lost && job.fixed_size());
  };
  int runs = 0;
  int tries = kMostReruns;
  // Keeps the last variant that failed in the same way as the case.
  const auto rerun = [&](const AnyProgram& variant) {
    const std::string line = program_line(with_explicit_data(variant), id);
    for (int attempt = 0; attempt < tries; ++attempt) {
      if (exhausted()) return RerunResult::kGiveUp;
      const Verdict again = job.run(line);
      ++runs;
      rank_lost |= again.kind == Verdict::Kind::kLostRank;
      if (again.kind != verdict.kind) continue;
      failure.line = line;
      failure.shrunk_verdict = again;
      return RerunResult::kStillFails;
    }
    return RerunResult::kDoesNotFail;
  };

  if (rerun(program) != RerunResult::kStillFails) {
    failure.shrinking =
        runs == 0 ? "Not shrunk, since the job could not go on."
                  : text("Not shrunk, since ", counted(runs, "more run"),
                         " did not fail so. The cause may lie in timing or in earlier cases.");
    return failure;
  }
  // A failure that was slow to come back gets as many chances in each variant.
  tries = runs;
  const AnyProgram smallest = shrink(program, rerun);
  failure.shrinking = text("Shrunk from ", size_of(program), " to ", size_of(smallest),
                           exhausted() ? ", stopping early:" : ":");
  return failure;
}

template StressFailure investigate(Job&, const Program&, const std::string&, const Verdict&);
template StressFailure investigate(Job&, const LayoutProgram&, const std::string&, const Verdict&);

FailureAccount account_of(const StressFailure& failure, const RunSummary& run) {
  std::vector<std::string> lines = {text("FAILED ", failure.id),
                                    text("  ", failure.verdict.message)};
  Json json = Json::object().set("id", failure.id);
  add_verdict(json, failure.verdict);
  if (!failure.shrinking.empty()) {
    lines.push_back(failure.shrinking);
    json.set("shrinking", failure.shrinking);
  }
  if (failure.shrunk_verdict) {
    lines.push_back(text("  ", failure.shrunk_verdict->message));
    json.set("shrunk_message", failure.shrunk_verdict->message);
  }
  if (!failure.file.empty()) {
    const std::string path = text(failure.file.starts_with('-') ? "./" : "", failure.file);
    lines.push_back(text("To reproduce: ", replay_command(run), " ", shell_word(path)));
    json.set("file", failure.file);
  } else if (!failure.line.empty()) {
    lines.push_back(text("To reproduce, give this line to ", replay_command(run), ":"));
    lines.push_back(failure.line);
  }
  if (!failure.line.empty()) json.set("case", failure.line);
  return {failure.id, text(kind_name(failure.verdict.kind)), failure.verdict.message, lines, json};
}

}  // namespace funcol::tools
