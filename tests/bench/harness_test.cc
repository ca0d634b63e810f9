#include "bench/harness.h"

#include <absl/time/clock.h>

#include <string>

#include "base/status.h"
#include "funcol/process_group/thread_ranks.h"
#include "support/catch.h"

namespace funcol::tools::bench {
namespace {

auto appending(std::string& log, char letter) {
  return [&log, letter](auto... /*round*/) {
    log += letter;
    return absl::OkStatus();
  };
}

TEST_CASE("a median of an even count is the mean of the middle two") {
  CHECK(median({9, 1, 2}) == 2);
  CHECK(median({9, 1, 4, 2}) == 3);
}

TEST_CASE("a mean makes its warm-ups, its batch and its checks, with new inputs for each check") {
  std::string log;
  const Harness harness = {.repeats = {.warmups = 2, .iterations = 3, .checks = 2}};
  REQUIRE_OK(harness
                 .mean({.fill = appending(log, 'f'),
                        .call = appending(log, 'c'),
                        .status = appending(log, '.')})
                 .status());
  CHECK(log == "fc.c.ccc.fc.fc.");
}

TEST_CASE("candidates take turns, and rotate in going first") {
  std::string log;
  const Candidate candidates[] = {{.prepare = appending(log, '-'), .call = appending(log, 'a')},
                                  {.call = appending(log, 'b')}};
  const Harness harness = {.repeats = {.warmups = 1, .iterations = 2}};
  REQUIRE_OK(harness.medians(candidates).status());
  CHECK(log == "-abb-a-ab");
  log.clear();
  const Harness once = {.repeats = {.warmups = 0, .iterations = 1}};
  REQUIRE_OK(once.medians(candidates, {.discarded = 1, .calls_per_sample = 2}).status());
  CHECK(log == "-aa-aabbbb");
}

TEST_CASE("every rank gets a median of the slowest rank's time") {
  using enum Sampling::Start;
  const Sampling sampling = {.start = GENERATE(kAfterBarrier, kAtOnce, kTogether)};
  std::vector<double> seconds[2];
  REQUIRE_OK(run_ranks_as_threads(2, [&](const ProcessGroup& world) -> absl::Status {
    const Candidate candidate = {.call = [&] {
      absl::SleepFor(absl::Milliseconds(5 * world.rank()));
      return absl::OkStatus();
    }};
    const Harness harness = {.world = &world, .repeats = {.iterations = 3}};
    FUNCOL_ASSIGN_OR_RETURN(seconds[world.rank()], harness.medians({candidate}, sampling));
    return absl::OkStatus();
  }));
  CHECK(seconds[0] == seconds[1]);
  CHECK(seconds[0].at(0) >= 4.9e-3);
}

TEST_CASE("a call that fails after its stream has passed it ends the measurement") {
  const Candidate candidate = {.call = [] { return absl::OkStatus(); },
                               .status = [] { return absl::AbortedError("late"); }};
  CHECK(absl::IsAborted(Harness().mean(candidate).status()));
  CHECK(absl::IsAborted(Harness().medians({candidate}).status()));
  CHECK(absl::IsAborted(Harness().check(candidate).status()));
}

}  // namespace
}  // namespace funcol::tools::bench
