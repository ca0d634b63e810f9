// Worlds of threads, and subgroups.
#include <atomic>
#include <optional>
#include <stdexcept>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using Ints = std::vector<int>;

Ints gathered_ids(const ProcessGroup& group, const ProcessGroup& world) {
  return values_of<int>(ok(all_gather_tensor(tensor_of<int>({world.rank()}), 0, group)));
}

TEST_CASE("A world of threads says what it is", "[ranks3]") {
  const auto body = [](const ProcessGroup& world) {
    EXPECT(world.size() == 3 && world.world_ranks() == Ints{0, 1, 2});
    const Ints hosts = {0, 1 / ranks_per_host(), 2 / ranks_per_host()};
    EXPECT(world.hosts() == hosts);
    EXPECT(world.backend() == (hosts[2] == 0 ? "shm" : hosts[1] == 0 ? "shm+net" : "net"));
    EXPECT(world.device() == (on_gpus() ? Device::cuda(world.rank()) : Device::cpu()));
    EXPECT(world.timeout() == absl::Seconds(42));
    EXPECT(gathered_ids(world, world) == Ints{0, 1, 2});
  };
  on_ranks(3, body, {.timeout = absl::Seconds(42)});
}

TEST_CASE("A world of threads reports the first rank to fail, not those that it took with it",
          "[host]") {
  const absl::Status status = run_ranks_as_threads(3, [](const ProcessGroup& world) {
    return world.rank() == 1 ? absl::NotFoundError("no data") : barrier(world).wait();
  });
  expect_error(status, absl::StatusCode::kNotFound, {"rank 1", "no data"});

  const auto throwing_body = [](const ProcessGroup& world) {
    if (world.rank() == 1) throw std::range_error("out of range");
    return barrier(world).wait();
  };
  CHECK_THROWS_AS(run_ranks_as_threads(3, throwing_body), std::range_error);
  CHECK(run_ranks_as_threads(0, throwing_body).code() == kRefused);
}

TEST_CASE("A subgroup keeps its ranks in the order given", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const Ints order = {2, 0, 3, 1};
    const ProcessGroup group = *ok(world.subgroup(order));
    EXPECT(group.world_ranks() == order && order[group.rank()] == world.rank());
    EXPECT(gathered_ids(group, world) == order);
    EXPECT(values_of<int>(ok(broadcast(tensor_of<int>({world.rank()}), 0, group))) == Ints{2});
    const Tensor shard = ok(scatter(tensor_of<int>({0, 1, 2, 3}), 0, 0, group));
    EXPECT(order[values_of<int>(shard).front()] == world.rank());

    // A subgroup's own subgroups are given in its numbering.
    if (const std::optional<ProcessGroup> nested = ok(group.subgroup({2, 0}))) {
      EXPECT(nested->world_ranks() == Ints{3, 2} && gathered_ids(*nested, world) == Ints{3, 2});
    }
  });
}

TEST_CASE("A subgroup inherits the timeout unless it is given one", "[ranks2]") {
  const auto body = [](const ProcessGroup& world) {
    EXPECT(ok(world.subgroup({0, 1}))->timeout() == absl::Seconds(42));
    const ProcessGroup named =
        *ok(world.subgroup({0, 1}, {.timeout = absl::Hours(1), .name = "tp"}));
    EXPECT(named.name() == "tp" && ok(named.subgroup({1, 0}))->timeout() == absl::Hours(1));
  };
  on_ranks(2, body, {.timeout = absl::Seconds(42)});
}

TEST_CASE("A rank outside a subgroup gets none, and may leave", "[ranks3]") {
  on_ranks(3, [](const ProcessGroup& world) {
    const std::optional<ProcessGroup> group = ok(world.subgroup({2, 1}));
    EXPECT(group.has_value() == (world.rank() != 0));
    for (int step = 0; group && step < 100; ++step) expect_usable(*group);
  });
}

TEST_CASE("One call makes several subgroups, which are ordered and fail apart", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const bool even = world.rank() % 2 == 0;
    const Ints ranks = even ? Ints{0, 2} : Ints{3, 1};
    const ProcessGroup first = *ok(world.subgroup(ranks));
    const ProcessGroup second = *ok(world.subgroup(ranks));
    EXPECT(first != second && gathered_ids(first, world) == ranks);

    const bool swapped = first.rank() == 1;
    const Future<void> early = barrier(swapped ? second : first);
    ok(barrier(swapped ? first : second));
    ok(early);

    ok(barrier(world));
    if (even) first.abort();
    expect_usable(even ? second : first);
    expect_usable(world);
  });
}

TEST_CASE("Bad subgroup lists are refused, and lists that conflict are a disagreement",
          "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    expect_error(world.subgroup({0, 5}), kRefused, {"member, 5,"});
    expect_error(world.subgroup({1, 1}), kRefused, {"rank 1 is listed twice"});
    expect_usable(world);
    expect_error(world.subgroup({world.rank(), 1 - world.rank()}), kDisagreed,
                 {"[0, 1]", "[1, 0]"});
  });
}

TEST_CASE("Only its members make a named subgroup, in any order", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    if (world.rank() == 1) return;
    const bool turned = world.rank() == 0;
    const ProcessGroup first = ok(world.named_subgroup(turned ? "b" : "a", {3, 0, 2}));
    const ProcessGroup second = ok(world.named_subgroup(turned ? "a" : "b", {3, 0, 2}));
    const ProcessGroup& a = turned ? second : first;
    EXPECT(a.name() == "a" && a.world_ranks() == absl::Span<const int>({3, 0, 2}));
    expect_usable(a);
    expect_usable(turned ? first : second);
    if (world.rank() != 0) expect_usable(ok(world.named_subgroup("a", {2, 3})));
  });
}

TEST_CASE("A name that is used again gives a new group, also after a failure", "[host]") {
  on_failing_ranks(3, [](const ProcessGroup& world) {
    const ProcessGroup old = ok(world.named_subgroup("a", {0, 1, 2}));
    old.abort();
    world.abort();
    const ProcessGroup again = ok(world.named_subgroup("a", {0, 1, 2}, {.name = "again"}));
    EXPECT(again.name() == "again");
    expect_usable(again);
  });
}

TEST_CASE("A named subgroup refuses a bad list, and names a member that never comes", "[host]") {
  std::atomic<bool> timed_out = false;
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    expect_error(world.named_subgroup("a", {(world.rank() + 1) % 3}), kRefused, {"only members"});
    expect_error(world.named_subgroup("a", {0, 1, 2, 3}), kRefused, {"the member, 3,"});
    if (world.rank() == 0) {
      const ProcessGroup pair =
          ok(world.named_subgroup("a", {0, 2}, {.timeout = absl::Milliseconds(300)}));
      const absl::Status late = pair.barrier().wait();
      timed_out = true;
      expect_error(late, absl::StatusCode::kDeadlineExceeded, {"rank 2", "group \"a\""});
    }
    wait_until([&] { return timed_out.load(); });
    expect_usable(ok(world.named_subgroup("all", {0, 1, 2})));
  });
}

}  // namespace
}  // namespace funcol::test
