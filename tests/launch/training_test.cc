// examples/train.cc, killed and resumed.
#include <cmath>
#include <random>

#include "base/status.h"
#include "job.h"
#include "support/temporary_directory.h"

namespace funcol::test {
namespace {

using detail::text;

// The example saves before every fifth step, and waits for a save before it begins the next.
constexpr int kFirstStepWithSave = 10;
constexpr int kLastStep = 49;

struct TrainingRun {
  int ranks = 8;
  std::string flags = {};
  int victim = -1;
  int kill_at = 0;
  int restarts = 0;
};

ProcessResult train(const TrainingRun& run, const TemporaryDirectory& folder) {
  const std::string script =
      text("[ $RANK = ", run.victim, " ] && set -- --kill-at ", run.kill_at, "; exec '",
           EXAMPLE_TRAIN, "' --checkpoint run ", run.flags, " \"$@\"");
  return run_process(job(run.ranks, script, {"--max-restarts", text(run.restarts)}),
                     {.environment = {{"FUNCOL_TRACE_DIR", "off"}}, .directory = folder.path()});
}

double number_after(const std::string& label, const ProcessResult& result) {
  INFO(result);
  REQUIRE(result.exit_status == 0);
  const size_t place = result.out.find(label);
  REQUIRE(place != std::string::npos);
  return std::stod(result.out.substr(place + label.size()));
}

double final_loss(const ProcessResult& result) { return number_after("after 50 steps ", result); }

TEST_CASE("training that is killed at a random step resumes, and ends with the unbroken loss") {
  const std::string flags = GENERATE("", "--float8");
  const double unbroken = final_loss(train({.flags = flags}, TemporaryDirectory()));
  std::mt19937 random(19 + flags.size());
  for (const int victim : {0, std::uniform_int_distribution(1, 7)(random)}) {
    const int step = std::uniform_int_distribution(kFirstStepWithSave, kLastStep)(random);
    CAPTURE(flags, victim, step);
    const ProcessResult result = train(
        {.flags = flags, .victim = victim, .kill_at = step, .restarts = 1}, TemporaryDirectory());
    CHECK(final_loss(result) == unbroken);
    CHECK(contains(result.err, text("rank ", victim, " was killed by signal 9")));
    const double resumed = number_after("resuming at step ", result);
    CHECK(resumed > step - kFirstStepWithSave);
    CHECK(resumed <= step);
  }
}

TEST_CASE("training that was saved on 8 ranks resumes on 4") {
  const double unbroken = final_loss(train({}, TemporaryDirectory()));
  const TemporaryDirectory folder;
  REQUIRE(train({.victim = 5, .kill_at = 23}, folder).exit_status != 0);
  const ProcessResult result = train({.ranks = 4}, folder);
  CHECK(number_after("resuming at step ", result) >= 15);
  // Four ranks add the gradients in another order.
  CHECK(std::abs(final_loss(result) / unbroken - 1) < 1e-5);
}

}  // namespace
}  // namespace funcol::test
