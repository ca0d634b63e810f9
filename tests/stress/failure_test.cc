#include "stress/failure.h"

#include <algorithm>
#include <functional>
#include <iostream>
#include <sstream>
#include <utility>

#include "stress/coverage.h"
#include "stress/generator.h"
#include "stress/layout_generator.h"
#include "stress/shrink.h"
#include "support/catch.h"
#include "support/temporary_directory.h"
#include "workload/layouts/layout_json.h"
#include "workload/program/program_json.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;
using enum Verdict::Kind;

Program program_in(std::string_view line) {
  const Field fields = Field::parse(line);
  return read_program(fields, read_mesh(fields["mesh"]));
}

// Stands for a library with a bug, which `judge` describes.
class PretendJob : public Job {
 public:
  PretendJob(std::function<Verdict::Kind(const Plan&)> judge, bool restarts = true)
      : judge_(std::move(judge)), restarts_(restarts) {}

  std::optional<int> fixed_size() const override {
    return restarts_ ? std::nullopt : std::optional(3);
  }
  absl::StatusOr<Platform> start(int /*ranks*/) override { return Platform{}; }
  Verdict run(std::string_view line) override {
    return {judge_(Plan::of(program_in(line)).value())};
  }
  absl::Status stop() override { return absl::OkStatus(); }

 private:
  std::function<Verdict::Kind(const Plan&)> judge_;
  bool restarts_;
};

// Whether three or more ranks make `call` and one passes a borrowed tensor of 100 elements or more.
bool trips(const Plan& plan, Collective call) {
  const auto large = [](const Input& input) {
    return input.has_values() && input.storage == Storage::kBorrowed && product(input.shape) >= 100;
  };
  const auto passes_one = [&](const Part& part) { return std::ranges::any_of(part.inputs, large); };
  for (int index = 0; index < plan.step_count(); ++index) {
    const Step& step = plan.program().steps[index];
    if (step.call == call && plan.role(index, 0).members.size() >= 3 &&
        std::ranges::any_of(step.parts, passes_one)) {
      return true;
    }
  }
  return false;
}

Plan first_that_trips(Collective call) {
  for (int index = 0;; ++index) {
    Plan plan = generate({.ranks = 8, .seed = 4}, index);
    if (plan.step_count() > 2 && trips(plan, call)) return plan;
  }
}

TEST_CASE("shrinking keeps what a failure needs and nothing else") {
  const Collective call =
      GENERATE(Collective::kReduceScatter, Collective::kAllToAll, Collective::kAllToAllSingle,
               Collective::kGather, Collective::kPermute, Collective::kAllReduceCoalesced,
               Collective::kExchange);
  // Variants that fail in another way are no use.
  PretendJob job([call](const Plan& plan) { return trips(plan, call) ? kWrongResult : kError; });
  const StressFailure failure =
      investigate(job, first_that_trips(call).program(), "id", {kWrongResult});
  INFO(failure.line);
  const Program program = program_in(failure.line);
  CHECK(trips(*Plan::of(program), call));
  CHECK(contains(failure.shrinking, "to 1 step, 3 ranks"));
  int borrowed = 0;
  for (const Part& part : program.steps[0].parts) {
    CHECK((part.waiting == Waiting::kWait && part.lag == 0 && part.delay_us == 0));
    for (const Input& input : part.inputs) {
      CHECK(input.layout == Layout::kContiguous);
      if (input.storage != Storage::kBorrowed) continue;
      ++borrowed;
      CHECK(product(input.shape) < 200);
    }
  }
  CHECK(borrowed > 0);
  CHECK(borrowed <= (call == Collective::kAllToAll ? 3 : 1));
}

// Whether some rank makes two receives from one sender against the order of the sends.
bool overtakes(const Program& program) {
  Coverage coverage;
  coverage.add(Plan::of(program).value());
  return Field::parse(coverage.json().text())["messages"]["overtaking"].integer() > 0;
}

TEST_CASE(
    "shrinking takes away the messages and the ways of matching that a failure does not need") {
  const GeneratorOptions options = {.ranks = 4, .seed = GENERATE(1U, 2U, 3U)};
  Program first;
  for (int index = 0; first.steps.size() < 3 || !overtakes(first); ++index) {
    first = generate(options, index).program();
  }
  const Program smallest = shrink(first, [](const Program& program) {
    return overtakes(program) ? RerunResult::kStillFails : RerunResult::kDoesNotFail;
  });
  INFO(program_line(smallest, "id"));
  REQUIRE(smallest.steps.size() == 1);
  size_t messages = 0;
  for (const Part& part : smallest.steps[0].parts) {
    messages += part.peers.size();
    CHECK((!part.one_at_a_time && !part.timeout_from_wait));
    for (const Delivery& delivery : part.deliveries) CHECK((!delivery.any_rank && !delivery.room));
  }
  CHECK(messages == 2);
}

// Whether a step folds the terms of three or more ranks into shards, for 10 elements or more.
bool scatters_terms(const LayoutProgram& program) {
  const std::vector<Stage> stages = stages_of(program).value();
  return product(program.shape) >= 10 && std::ranges::any_of(stages, [&](const Stage& stage) {
           return std::ranges::any_of(stage.folded, [&](int dim) {
             return !stage.leaves_mesh && stage.mesh.shape[dim] >= 3 &&
                    stage.placements[dim].is_shard();
           });
         });
}

TEST_CASE("so does shrinking a layout program") {
  const GeneratorOptions options = {.ranks = 8, .seed = GENERATE(1U, 2U, 3U, 4U, 5U)};
  LayoutProgram first;
  for (int index = 0; first.steps.size() < 4 || !scatters_terms(first); ++index) {
    first = generate_layouts(options, index);
  }
  const LayoutProgram smallest = shrink(first, [](const LayoutProgram& program) {
    for (int step = 1; step < std::ssize(program.steps); ++step) {
      if (program.steps[step].any_order) CHECK(order_is_moot(program, *stages_of(program), step));
    }
    return scatters_terms(program) ? RerunResult::kStillFails : RerunResult::kDoesNotFail;
  });
  REQUIRE(scatters_terms(smallest));
  CHECK(smallest.mesh.shape == std::vector{3});
  CHECK(product(smallest.shape) < 20);
  CHECK(smallest.holdings == std::vector<Holding>(3));
  REQUIRE(smallest.steps.size() == 2);
  CHECK(smallest.steps[1].parts == std::vector<Part>(3));
  CHECK(!smallest.steps[1].cast);
}

bool has_row(const LayoutProgram& program, const char* section, const char* row) {
  Coverage coverage;
  coverage.add(program);
  const Field counts = Field::parse(coverage.json().text());
  return counts[section][row].integer() > 0;
}

TEST_CASE("shrinking keeps only the meshes, saves, lists and sections that a failure needs") {
  struct Need {
    const char* section;
    const char* row;
    int most_ranks;
    size_t most_steps;
  };
  const Need need =
      GENERATE(Need{"mesh_moves", "disjoint", 2, 2}, Need{"checkpoints", "overlapping", 2, 2},
               Need{"placements", "several blocks", 2, 2}, Need{"dtensors", "in a list", 1, 3});
  const GeneratorOptions options = {.ranks = 8, .seed = GENERATE(1U, 2U, 3U)};
  const auto fails = [&](const LayoutProgram& program) {
    return has_row(program, need.section, need.row);
  };
  LayoutProgram first;
  for (int index = 0; first.steps.size() < 4 || !fails(first); ++index) {
    first = generate_layouts(options, index);
  }
  const LayoutProgram smallest = shrink(first, [&](const LayoutProgram& program) {
    const Field line = Field::parse(program_line(program, "id"));
    REQUIRE(read_layout_program(line, read_mesh(line["mesh"])) == program);
    return fails(program) ? RerunResult::kStillFails : RerunResult::kDoesNotFail;
  });
  INFO(need.row << ": " << program_line(smallest, "id"));
  CHECK(fails(smallest));
  CHECK(smallest.mesh.size() <= need.most_ranks);
  CHECK(smallest.steps.size() <= need.most_steps);
  CHECK(smallest.saves() == (std::string_view(need.section) == "checkpoints"));
  CHECK(product(smallest.shape) < 30);
}

TEST_CASE("a failure that comes only now and then is still shrunk") {
  int runs = 0;
  PretendJob job([&](const Plan& plan) {
    return trips(plan, Collective::kGather) && ++runs % 3 == 0 ? kWrongResult : kPassed;
  });
  CHECK(contains(
      investigate(job, first_that_trips(Collective::kGather).program(), "id", {kWrongResult})
          .shrinking,
      "to 1 step, 3 ranks"));
}

TEST_CASE("a failure that cannot be had again is saved whole, and the report says so") {
  const bool restarts = GENERATE(true, false);
  const Plan plan = first_that_trips(Collective::kGather);
  PretendJob job([](const Plan& /*plan*/) { return kPassed; }, restarts);
  const StressFailure failure = investigate(job, plan.program(), "id", {kLostRank});
  CHECK(program_in(failure.line).steps.size() == plan.program().steps.size());
  CHECK(contains(failure.shrinking, restarts ? "20 more runs did not fail" : "could not go on"));
}

TEST_CASE("a run that made no step reports its failure, and no coverage") {
  struct UnstartableJob : PretendJob {
    using PretendJob::PretendJob;
    absl::StatusOr<Platform> start(int /*ranks*/) override {
      return absl::UnavailableError("the cause");
    }
  } job(nullptr);
  std::ostringstream printed;
  std::streambuf* const standard = std::cout.rdbuf(printed.rdbuf());
  const int exit_status = stress({}, job);
  std::cout.rdbuf(standard);
  CHECK(exit_status == 1);
  CHECK(printed.str() == "FAILED start\n  the cause\n0 passed, 1 failed\n");
}

TEST_CASE("reports keep any text as text") {
  RunSummary run = {.seed = 18446744073709551615U};
  const StressFailure failure = {
      .id = "id", .verdict = {kError, 1, "<a b=\"c\">&\x01\xff"}, .line = "{}", .file = "it's $x"};
  run.failures = {account_of(failure, run)};
  const TemporaryDirectory folder;
  const std::string junit = folder.file("r.xml");
  CHECK(run.finish({.junit_file = junit}, "suite", "class", "programs") == 1);
  CHECK(contains(read_file(junit), R"(message="&lt;a b=&quot;c&quot;&gt;&amp;\x01\xff">)"));
  CHECK(contains(run.failures[0].text(), R"(funcol replay 'it'\''s $x')"));
  CHECK(contains(run.json().text(), R"("seed":18446744073709551615,)"));
  CHECK(Field::parse(run.json().text())["failures"].at(0)["message"].string() ==
        "<a b=\"c\">&\x01\xef\xbf\xbd");
}

}  // namespace
}  // namespace funcol::test
