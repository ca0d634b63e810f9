// What outlives what: groups and their continuations, memory and its peers.
#include <atomic>
#include <optional>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using enum absl::StatusCode;

TEST_CASE("A continuation may hold the last handle of a group whose next call waits for it",
          "[ranks2]") {
  std::atomic<bool> dropped = false;
  std::atomic<bool> finished = false;
  on_ranks(2, [&](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {4});
    const auto start_chain = [&](const ProcessGroup& group) {
      const Future<Tensor> total = all_reduce(owned(all[world.rank()]), kSum, group);
      return all_gather_tensor(total.then([group](const Tensor& y) { return y; }), 0, group);
    };
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1}));
    if (world.rank() == 0) {
      (void)start_chain(*group);
      group.reset();
      dropped = true;
      return wait_until([&] { return finished.load(); });
    }
    wait_until([&] { return dropped.load(); });
    expect_tensor(ok(start_chain(*group)), join({sum(all), sum(all)}, 0));
    finished = true;
  });
}

TEST_CASE("A chain of continuations may be longer than any stack is deep", "[host]") {
  constexpr int kLinks = at_scale(200000);
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const int links = world.rank() == 0 ? kLinks : 0;
    Future<int> count = barrier(world).then([] { return 0; });
    for (int link = 0; link < links; ++link) count = count.then([](int n) { return n + 1; });
    release_peer();
    EXPECT(ok(count) == links);
  });
}

TEST_CASE("A continuation that waits for unfinished work gets an error, and harms nothing",
          "[host]") {
  with_peer_held([](const ProcessGroup& world, auto release_peer) {
    const Future<void> first = barrier(world);
    const Future<void> second = barrier(world);
    if (world.rank() == 1) return ok(second);
    Future<void> both;
    // Added first, so that `both` cannot finish until this has returned.
    const Future<void> waiter = first.then([&] { return both.wait(); });
    both = when_all({first, second});
    release_peer();
    expect_error(waiter, kFailedPrecondition, {"continuation cannot wait"});
    ok(both);
  });
}

TEST_CASE("Memory that an aborted send showed to its peer comes back once the peer has left",
          "[host]") {
  const int64_t in_use_before = host_memory_stats().bytes_in_use;
  on_ranks(2, [](const ProcessGroup& world) {
    for (int round = 0; round < 3; ++round) {
      const ProcessGroup group = *ok(world.subgroup({0, 1}));
      if (world.rank() == 0) {
        const Future<void> sent = send(Tensor::empty({1 << 20}, DType::kFloat32), 1, group);
        group.abort();
        expect_error(sent, kAborted);
      }
      ok(barrier(world));
    }
  });
  CHECK(host_memory_stats().bytes_in_use <= in_use_before);
}

}  // namespace
}  // namespace funcol::test
