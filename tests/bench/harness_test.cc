#include "bench/harness.h"

#include <absl/time/clock.h>

#include <array>
#include <atomic>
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

TEST_CASE("a mean gives the chosen rank's time for one collective") {
  using enum Batching::Average;
  // One rank makes 2 x 3 calls of 4 collectives each. A sleep bounds its time only from below.
  const auto [average, sleeper, least] = GENERATE(table<Batching::Average, int, double>(
      {{kRankZero, 0, 1e-3}, {kMean, 1, 0.5e-3}, {kMax, 1, 1e-3}, {kMin, 1, 0}}));
  const Batching batching = {.aggregated = 4, .graph_launches = 3, .average = average};
  std::array<double, 2> seconds = {};
  std::array<int, 2> calls = {};
  const auto body = [&, slow = sleeper](const ProcessGroup& world) -> absl::Status {
    const Candidate candidate = {.call = [&] {
      ++calls.at(world.rank());
      if (world.rank() == slow) absl::SleepFor(absl::Milliseconds(4));
      return absl::OkStatus();
    }};
    const Harness harness = {.world = &world,
                             .repeats = {.warmups = 0, .iterations = 2, .checks = 0},
                             .batching = batching};
    FUNCOL_ASSIGN_OR_RETURN(const Measurement measurement, harness.mean(candidate));
    seconds.at(world.rank()) = measurement.seconds;
    return absl::OkStatus();
  };
  const int64_t start = now_ns();
  REQUIRE_OK(run_ranks_as_threads(2, body));
  CHECK(calls == std::array{6, 6});
  CHECK(seconds[0] == seconds[1]);
  CHECK(seconds[0] >= 0.98 * least);
  CHECK(seconds[0] <= 1e-9 * (now_ns() - start) / 24);
}

TEST_CASE("with a barrier after each iteration, no rank gets ahead") {
  using enum Batching::Blocking;
  const Batching batching = {.blocking = GENERATE(kTimedBarrier, kUntimedBarrier)};
  std::atomic<int> finished = 0;  // The barrier orders the accesses that are compared.
  REQUIRE_OK(run_ranks_as_threads(2, [&](const ProcessGroup& world) {
    int own = 0;
    const Candidate candidate = {.call = [&] {
      absl::SleepFor(absl::Milliseconds(2 * world.rank()));
      return finished++ >= 2 * own++ ? absl::OkStatus() : absl::InternalError("ahead");
    }};
    const Harness harness = {.world = &world,
                             .repeats = {.warmups = 0, .iterations = 5, .checks = 0},
                             .batching = batching};
    return harness.mean(candidate).status();
  }));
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
