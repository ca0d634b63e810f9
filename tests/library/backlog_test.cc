// A caller that runs ahead of its peers: when it is held back, and how its backlog ends.
#include <absl/time/clock.h>

#include <atomic>
#include <vector>

#include "base/duty_cycle.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

// 8 MiB, of which 8 fill the bound on dropped calls, and 32 the bound on chained ones.
constexpr int64_t kLargeLength = 2 << 20;

Tensor large_input() { return ok(Tensor::empty({kLargeLength}, DType::kInt32)); }

// Rank 0 drops each step's future, while rank 1 dawdles and waits for each.
template <class Step>
void expect_bounded_lead(Step step) {
  constexpr int kBound = 32;
  // A stall of a second doubles the bound, which a busy machine may cause once.
  constexpr int kLongestLead = 2 * kBound + 2;
  std::atomic<int> begun_by_peer = 0;
  on_ranks(2, [&](const ProcessGroup& world) {
    for (int begun = 1; begun <= 2 * kLongestLead; ++begun) {
      if (world.rank() == 0) {
        (void)step(world);
        EXPECT(begun - begun_by_peer <= kLongestLead);
      } else {
        absl::SleepFor(absl::Milliseconds(3));
        ++begun_by_peer;
        ok(step(world));
      }
    }
    expect_usable(world);
  });
}

TEST_CASE("A caller that drops the end of each chain stays a bounded way ahead", "[host]") {
  SECTION("of a continuation") {
    const auto step = [](const ProcessGroup& world) {
      return all_reduce(large_input(), kMax, world).then([](const Tensor&) {});
    };
    expect_bounded_lead(step);
  }
  SECTION("of two collectives") {
    const auto step = [](const ProcessGroup& world) {
      return all_gather_tensor(reduce_scatter_tensor(large_input(), kMax, 0, world), 0, world);
    };
    expect_bounded_lead(step);
  }
}

TEST_CASE("A caller that keeps its exchanges' futures and their input is not held back", "[host]") {
  // Holding these back would stall for a second each at 8, 16, 32, 64 and 128 calls.
  constexpr int kMessages = 130;
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    if (world.rank() == 1) {
      for (int count = 0; count < kMessages; ++count) {
        ok(recv({kLargeLength}, DType::kInt32, 0, world));
      }
      return;
    }
    const Tensor x = large_input();
    const absl::Time start = absl::Now();
    std::vector<Future<std::vector<Tensor>>> sent(kMessages);
    for (auto& future : sent) future = exchange({{x, 1}}, {}, world);
    EXPECT(absl::Now() - start < absl::Seconds(5));
    release_peer();
    ok(when_all(sent));
  });
}

TEST_CASE("Passes over a backlog take a bounded share of the time, however long it is") {
  const size_t length = GENERATE(1'000, 16'000, 256'000);
  detail::DutyCycle cycle(absl::Microseconds(10));
  size_t visited = 0;
  for (absl::Duration now; now < absl::Seconds(10); now += absl::Milliseconds(1)) {
    if (!cycle.due(now)) continue;
    cycle.note_pass(now, length);
    visited += length;
  }
  // One item for each 10 us, and at most one pass more.
  CHECK(visited >= 1'000'000);
  CHECK(visited <= 1'000'000 + length);
}

// Rank 0 makes all its calls before rank 1 makes any, and both then wait as `finish` does.
template <class Finish>
void with_long_backlog(Finish finish) {
  // A call between hosts or on a GPU costs more.
  const int count = at_scale(test_backend() == "shm" ? 32'000 : 8'000);
  std::atomic<bool> called = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const ProcessGroup other = *ok(world.subgroup({0, 1}));
    const std::vector<Array> inputs = patterns(2, {2}, 0);
    const Tensor x = owned(inputs[world.rank()]);
    if (world.rank() == 1) wait_until([&] { return called.load(); });
    std::vector<Future<Tensor>> calls(count);
    for (auto& call : calls) call = all_reduce(x, kSum, other, {.timeout = absl::Minutes(5)});
    finish(world, calls, [&] { called = true; });
    expect_tensor(ok(calls.front()), sum(inputs));
    expect_tensor(ok(calls.back()), sum(inputs));
  });
}

TEST_CASE("A backlog of thousands of calls finishes", "[ranks2]") {
  using Calls = std::vector<Future<Tensor>>;
  SECTION("as one call's operands") {
    with_long_backlog([](const ProcessGroup& world, const Calls& calls, auto release_peer) {
      const auto all = all_reduce_coalesced(calls, kMax, world);
      release_peer();
      EXPECT(ok(all).size() == calls.size());
    });
  }
  SECTION("waited for in turn") {
    with_long_backlog([](const ProcessGroup&, const Calls& calls, auto release_peer) {
      release_peer();
      for (const Future<Tensor>& call : calls) ok(call);
    });
  }
  SECTION("as a chain of when_all") {
    with_long_backlog([](const ProcessGroup& world, const Calls& calls, auto release_peer) {
      Future<size_t> count = barrier(world).then([] { return size_t{0}; });
      for (const Future<Tensor>& call : calls) {
        count = when_all(count, call).then([](const auto& both) { return std::get<0>(both) + 1; });
      }
      release_peer();
      EXPECT(ok(count) == calls.size());
    });
  }
}

}  // namespace
}  // namespace funcol::test
