// Errors that reach no caller are printed, and no others are.

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/captured_errors.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

Future<Tensor> mismatched_sum(const Group& group, int rank) {
  return all_reduce(owned(pattern({2 + rank}, 0)), kSum, group);
}

// Something that fails on both ranks. It gives a function that waits for it, and holds its handles.
using Collector = std::function<absl::Status()>;
struct Mistake {
  const char* name;
  Collector (*make)(const ProcessGroup& world);
};

template <class Outcome>
Collector collector_of(const Outcome& outcome) {
  return [outcome] { return status_of(outcome); };
}

DTensor mismatched_shards(const ProcessGroup& world) {
  const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"x", 2}}));
  const DTensor small = ok(distribute_tensor(owned(pattern({4}, 0)), mesh, {Shard(0)}));
  const DTensor large = ok(distribute_tensor(owned(pattern({6}, 0)), mesh, {Shard(0)}));
  return world.rank() == 0 ? small : large;
}

const std::vector<Mistake> kMistakes = {
    {"a future",
     [](const ProcessGroup& world) { return collector_of(mismatched_sum(world, world.rank())); }},
    {"a Work",
     [](const ProcessGroup& world) {
       return collector_of(world.rank() == 0 ? world.barrier()
                                             : world.barrier({.timeout = absl::Seconds(-1)}));
     }},
    {"continuations",
     [](const ProcessGroup& world) {
       return collector_of(
           mismatched_sum(world, world.rank()).then([](const Tensor&) { return 1; }).then([](int) {
           }));
     }},
    {"a future that a continuation returns",
     [](const ProcessGroup& world) {
       const Future<void> first = barrier(world);
       return collector_of(first.then([sum = mismatched_sum(world, world.rank())] { return sum; }));
     }},
    {"when_all",
     [](const ProcessGroup& world) {
       std::vector<Future<Tensor>> sums(20);
       for (Future<Tensor>& sum : sums) sum = mismatched_sum(world, world.rank());
       return collector_of(when_all(sums));
     }},
    {"operands",
     [](const ProcessGroup& world) {
       return collector_of(all_gather_tensor(
           all_reduce_coalesced({mismatched_sum(world, world.rank())}, kMax, world)
               .then([](const std::vector<Tensor>& list) { return list[0]; }),
           0, world));
     }},
    {"an operand from another group",
     [](const ProcessGroup& world) {
       const ProcessGroup other = *ok(world.subgroup({0, 1}));
       const Future<Tensor> result = all_reduce(mismatched_sum(other, world.rank()), kSum, world);
       return collector_of(result);
     }},
    {"an exchange",
     [](const ProcessGroup& world) {
       const int peer = 1 - world.rank();
       return collector_of(exchange({{owned(pattern({2}, 0)), peer}},
                                    {{{3}, DType::kFloat32, peer, test_device()}}, world));
     }},
    {"a DTensor's future",
     [](const ProcessGroup& world) {
       return collector_of(redistribute(mismatched_shards(world), {Replicate()}));
     }},
    {"a DTensor's future as an operand",
     [](const ProcessGroup& world) {
       return collector_of(
           full_tensor(redistribute(mismatched_shards(world), {Replicate()}).then([](DTensor x) {
             return x;
           })));
     }},
};

TEST_CASE("An error is printed once if its handles go uncollected, and otherwise never",
          "[ranks2]") {
  enum class Fate { kCollected, kDroppedEarly, kDroppedLate };
  const Mistake mistake = GENERATE(from_range(kMistakes));
  const Fate fate = GENERATE(Fate::kCollected, Fate::kDroppedEarly, Fate::kDroppedLate);
  CAPTURE(mistake.name, fate);
  const CapturedErrors errors;
  std::atomic<bool> failed = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const Collector collect = mistake.make(world);
    if (world.rank() == 1 || fate == Fate::kCollected) {
      EXPECT(!collect().ok());
      failed = true;
    } else if (fate == Fate::kDroppedLate) {
      wait_until([&] { return failed.load(); });
      let_threads_run_for(absl::Milliseconds(20));
      EXPECT(errors.lines().empty());
    }
  });
  // A continuation may hold the last handle, and let go of it on funcol's thread.
  if (fate != Fate::kCollected) wait_until([&] { return !errors.lines().empty(); });
  const std::vector<std::string> lines = errors.lines();
  CAPTURE(lines);
  REQUIRE(lines.size() == (fate == Fate::kCollected ? 0 : 1));
  if (fate == Fate::kCollected) return;
  CHECK(contains(lines[0],
                 "[rank 0] nobody collected this error: FAILED_PRECONDITION: ranks disagree"));
}

TEST_CASE("A failed group's error counts as collected for all its calls", "[ranks2]") {
  const bool asks_the_group = GENERATE(false, true);
  const CapturedErrors errors;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const Future<Tensor> first = mismatched_sum(world, world.rank());
    const Future<void> second = barrier(world);
    wait_until([&] { return first.ready(); });
    expect_error(asks_the_group ? world.status() : second.wait(), kDisagreed);
    for (int call = 0; call < 3; ++call) (void)barrier(world);
  });
  CHECK(errors.lines().empty());
}

TEST_CASE("One cause is printed once, however many calls and groups it fails", "[ranks2]") {
  const bool aborts = GENERATE(false, true);
  const CapturedErrors errors;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"x", 2}, {"y", 1}}));
    if (world.rank() == 1) return aborts ? mesh.abort("enough") : void();
    for (int call = 0; call < 50; ++call) {
      for (const Group& group : {Group(mesh, "x"), Group(mesh, {"x", "y"})}) {
        const Future<void> dropped = barrier(group);
        wait_until([&] { return dropped.ready(); });
      }
    }
  });
  REQUIRE(errors.lines().size() == 1);
  CHECK(contains(errors.lines()[0], aborts ? "rank 1 aborted the mesh" : "rank 1 left"));
}

TEST_CASE("Each refused call that is dropped is printed, but a loop's only once", "[ranks1]") {
  const CapturedErrors errors;
  on_ranks(1, [](const ProcessGroup& world) {
    const Tensor x = owned(pattern({4}, 0));
    const DTensor spread =
        ok(distribute_tensor(x, ok(DeviceMesh::create(world, {{"x", 1}})), {Shard(0)}));
    for (int step = 0; step < 10; ++step) {
      const Future<Tensor> refused = broadcast(x, 7, world);
      if (step == 0) expect_error(refused, kRefused);
    }
    (void)redistribute(spread, {Shard(5)});
    expect_error(redistribute(spread, {Shard(6)}), kRefused);
  });
  const std::vector<std::string> lines = errors.lines();
  REQUIRE(lines.size() == 2);
  CHECK(contains(lines[0], "broadcast at"));
  CHECK(contains(lines[1], "redistribute at"));
}

const std::vector<Mistake> kRefusals = {
    {"at the call",
     [](const ProcessGroup& world) {
       return collector_of(broadcast(owned(pattern({4}, 0)), 7, world));
     }},
    {"once its operand is ready",
     [](const ProcessGroup& world) {
       const Future<Tensor> odd = barrier(world).then([x = owned(pattern({3}, 0))] { return x; });
       return collector_of(reduce_scatter_tensor(odd, kSum, 0, world));
     }},
    {"for a peer that does not exist",
     [](const ProcessGroup& world) {
       return collector_of(send(owned(pattern({4}, 0)), 7, world));
     }},
    {"on a mesh",
     [](const ProcessGroup& world) {
       const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"x", 2}}));
       const DTensor spread = ok(distribute_tensor(owned(pattern({4}, 0)), mesh, {Shard(0)}));
       return collector_of(redistribute(spread, {Shard(5)}));
     }},
};

TEST_CASE("A refused call that is dropped is printed with each rank that made it", "[ranks2]") {
  const Mistake refusal = GENERATE(from_range(kRefusals));
  CAPTURE(refusal.name);
  const CapturedErrors errors;
  on_ranks(2, [&](const ProcessGroup& world) { refusal.make(world); });
  wait_until([&] { return errors.lines().size() >= 2; });
  const std::vector<std::string> lines = errors.lines();
  CAPTURE(lines);
  REQUIRE(lines.size() == 2);
  for (const std::string tag : {"[rank 0]", "[rank 1]"}) {
    CHECK(contains(lines[0] + lines[1], tag + " nobody collected this error: INVALID_ARGUMENT"));
  }
}

TEST_CASE("The errors that when_all does not pass on are printed", "[host]") {
  const CapturedErrors errors;
  const Future<int> ready(1);
  expect_error(when_all(ready.then([](int) { return absl::DataLossError("the first"); }),
                        ready.then([](int) { return absl::DataLossError("the second"); })),
               absl::StatusCode::kDataLoss, {"the first"});
  REQUIRE(errors.lines().size() == 1);
  CHECK(contains(errors.lines()[0], "the second"));
}

}  // namespace
}  // namespace funcol::test
