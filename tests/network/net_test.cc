// Start-up and calls on the backend net, with ranks as threads.
#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "base/status.h"
#include "store/wire.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum absl::StatusCode;

// What init gives each of `ranks`, which `adjust` may give options of their own.
std::vector<absl::Status> start(const std::vector<int>& ranks, int size,
                                const std::function<void(InitOptions&)>& adjust) {
  const std::shared_ptr<Store> store = make_memory_store();
  std::vector<absl::Status> outcomes(ranks.size());
  std::vector<std::jthread> threads;
  threads.reserve(ranks.size());
  for (size_t index = 0; index < ranks.size(); ++index) {
    threads.emplace_back([&, index] {
      InitOptions options{.rank = ranks[index], .size = size, .store = store, .backend = "net"};
      adjust(options);
      outcomes[index] = init(options).status();
    });
  }
  threads.clear();
  return outcomes;
}

void on_net(int size, RankBody body) {
  const auto run = [&](const ProcessGroup& world) {
    body(world);
    return absl::OkStatus();
  };
  REQUIRE_OK(run_ranks_as_threads(size, run, {.timeout = absl::Minutes(2), .backend = "net"}));
}

TEST_CASE("Ranks that never come are named, wherever they stand in the tree") {
  // Only one rank has a short timeout, and the rest hear from it.
  const int hasty = GENERATE(0, 2, 6);
  const auto adjust = [&](InitOptions& options) {
    if (options.rank != hasty) return;
    options.timeout = absl::Milliseconds(500);
    absl::SleepFor(absl::Milliseconds(hasty == 0 ? 0 : 100));
  };
  for (const absl::Status& outcome : start({0, 2, 3, 4, 6}, 7, adjust)) {
    CHECK_NOTHROW(expect_error(outcome, kDeadlineExceeded, {"ranks 1, 5 did not arrive in time"}));
  }
}

TEST_CASE("Ranks that disagree on the backend or the size all fail at once") {
  const auto one_has = [](int rank, std::string_view backend) {
    return [=](InitOptions& options) {
      if (options.rank == rank) options.backend = backend;
    };
  };
  for (const absl::Status& outcome : start({0, 1, 2}, 3, one_has(2, "auto"))) {
    CHECK_NOTHROW(expect_error(outcome, kFailedPrecondition,
                               {"rank 0 has the backend net and rank 2 has the backend auto"}));
  }
  for (const absl::Status& outcome : start({0, 1}, 2, one_has(0, "shm"))) {
    CHECK_NOTHROW(
        expect_error(outcome, kFailedPrecondition, {"rank 1 could not start", "same backend"}));
  }
  const auto larger = [](InitOptions& options) { options.size = options.rank == 1 ? 4 : 3; };
  for (const absl::Status& outcome : start({0, 1, 2}, 3, larger)) {
    CHECK_NOTHROW(expect_error(outcome, kFailedPrecondition, {"rank 0 has 3 and rank 1 has 4"}));
  }
}

TEST_CASE("A heartbeat limit must be finite and not too short") {
  for (const absl::Duration limit : {absl::Milliseconds(99), absl::InfiniteDuration()}) {
    CHECK_NOTHROW(
        expect_error(init({.heartbeat_limit = limit}), kRefused, {"heartbeat limit", "100ms"}));
  }
}

TEST_CASE("A call that times out leaves the same ranks' other groups working") {
  on_net(2, [](const ProcessGroup& world) {
    const ProcessGroup doomed = *ok(world.subgroup({0, 1}));
    std::vector<int> values(3'000'000);
    ok(doomed.broadcast(as_buffer(values), as_buffer(values), 0));
    if (world.rank() == 0) {
      expect_error(doomed.broadcast(as_buffer(values), as_buffer(values), 0,
                                    {.timeout = absl::Milliseconds(100)}),
                   kDeadlineExceeded, {"rank 1 did not arrive"});
    }
    wait_until([&] { return !doomed.status().ok(); });
    expect_usable(world);
  });
}

TEST_CASE("A departure from a group is remembered after many others") {
  on_net(2, [](const ProcessGroup& world) {
    std::deque<ProcessGroup> groups;
    for (int made = 0; made < 600; ++made) groups.push_back(*ok(world.subgroup({0, 1})));
    while (world.rank() == 1 && !groups.empty()) groups.pop_front();
    ok(world.barrier());
    if (world.rank() == 1) return world.barrier().wait().IgnoreError();
    const absl::Status error = groups.front().barrier({.timeout = absl::Seconds(10)}).wait();
    // Rank 1 must stay, since its goodbye would tell of the departure.
    world.barrier().wait().IgnoreError();
    expect_error(error, kUnavailable, {"rank 1 left"});
  });
}

TEST_CASE("Buffers are left alone once their call has failed in the middle") {
  const int delay_ms = GENERATE(0, 2, 8);
  on_net(3, [&](const ProcessGroup& world) {
    const ProcessGroup doomed = *ok(world.subgroup({0, 1, 2}));
    std::vector<uint8_t> input(12 << 20, 1);
    std::vector<uint8_t> output(input.size());
    ok(doomed.all_to_all(as_buffer(input), as_buffer(output)));
    if (world.rank() == 2) {
      absl::SleepFor(absl::Milliseconds(delay_ms));
      doomed.abort();
    }
    expect_error(doomed.all_to_all(as_buffer(input), as_buffer(output)), kAborted);
    input = {};
    std::ranges::fill(output, 7);
    expect_usable(world);
    EXPECT(output == std::vector<uint8_t>(output.size(), 7));
  });
}

TEST_CASE("Ranks that agree leave each other's buffers alone if a third does not") {
  on_net(3, [](const ProcessGroup& world) {
    std::vector<int> values(100, world.rank());
    std::vector<int> output(100);
    ok(world.broadcast(as_buffer(values), as_buffer(output), 0));
    std::ranges::fill(output, 7);
    if (world.rank() == 2) absl::SleepFor(absl::Milliseconds(50));
    expect_error(world.broadcast(as_buffer(values), as_buffer(output), world.rank() == 2 ? 1 : 0),
                 kDisagreed);
    EXPECT(output == std::vector(100, 7));
  });
}

TEST_CASE("A group larger than those that are asked in full names its late rank") {
  constexpr int kSize = 34;
  constexpr int kLate = 21;
  on_net(kSize, [](const ProcessGroup& world) {
    ok(world.barrier());
    if (world.rank() == kLate) return wait_until([&] { return !world.status().ok(); });
    // Rank 0 waits for the late rank only through others.
    const auto timeout = world.rank() == 0 ? std::optional(absl::Seconds(3)) : std::nullopt;
    expect_error(world.barrier({.timeout = timeout}), kDeadlineExceeded,
                 {"rank 21 did not arrive within 3s", "call 2 of group"});
  });
}

TEST_CASE("More than 4 GiB passes in one call", "[.long]") {
  on_net(2, [](const ProcessGroup& world) {
    std::vector<uint8_t> values((size_t{1} << 32) + 5, static_cast<uint8_t>(world.rank() + 1));
    values.back() = 9;
    ok(world.all_reduce(as_buffer(values), as_buffer(values), ReduceOp::kSum));
    EXPECT(std::ranges::count(values, 3) == std::ssize(values) - 1 && values.back() == 18);
    if (world.rank() == 1) std::ranges::fill(values, 0);
    ok(world.broadcast(as_buffer(values), as_buffer(values), 0));
    EXPECT(std::ranges::count(values, 3) == std::ssize(values) - 1 && values.back() == 18);
  });
}

}  // namespace
}  // namespace funcol::test
