// Failures that cross groups, and getting over them.
#include <absl/time/clock.h>

#include <atomic>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/group_handle.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum absl::StatusCode;

// Past the 5 s after which a rank first searches for a cycle that cannot end.
constexpr absl::Duration kPastDeadlockSearch = absl::Milliseconds(6500);

DeviceMesh square_of(const ProcessGroup& world, absl::Duration timeout = absl::Seconds(30)) {
  return ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}, {.timeout = timeout}));
}

Future<Tensor> sum_over(const Group& group, SourceLocation where = SourceLocation::current()) {
  return all_reduce(tensor_of<int>({1}), ReduceOp::kSum, group, {}, where);
}

absl::Status published_error(const ProcessGroup& group) {
  return detail::communicator_of(group).engine().rank_error().current();
}

// Keeps ranks, and so their groups, until all have come.
class Gathering {
 public:
  explicit Gathering(int ranks) : awaited_(ranks) {}
  void arrive() { --awaited_; }
  void await() const {
    wait_until([&] { return awaited_.load() <= 0; });
  }
  void join() {
    arrive();
    await();
  }

 private:
  std::atomic<int> awaited_;
};

TEST_CASE("The diagonal hears the first cause, whether the bystander stays, leaves or chains",
          "[ranks4]") {
  enum class Bystander { kStays, kLeaves, kChains };
  const auto bystander = GENERATE(Bystander::kStays, Bystander::kLeaves, Bystander::kChains);
  Gathering survivors(3);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    if (world.rank() == 3) return;
    // Ranks 1 and 2 need rank 3, and rank 0 only them.
    Future<Tensor> result = sum_over({mesh, world.rank() == 1 ? "dp" : "tp"});
    if (world.rank() == 1 && bystander == Bystander::kChains) {
      result = all_reduce(result, ReduceOp::kSum, {mesh, "tp"});
    }
    const absl::Status error = status_of(result);
    expect_error(error, kUnavailable);
    expect(message_of(error).starts_with("rank 3 left"), message_of(error));
    if (bystander != Bystander::kLeaves) survivors.join();
  });
}

TEST_CASE("Ranks that know of a loss may go on in another group, however late", "[host]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const std::optional<ProcessGroup> pair = ok(world.subgroup({0, 1}));
    if (world.rank() == 2) return;
    expect_error(sum_over(world), kUnavailable, {"rank 2"});
    // Rank 3 then leaves as well, which is no news to the pair.
    if (!pair) return;
    if (world.rank() == 1) absl::SleepFor(absl::Milliseconds(200));
    expect_usable(*pair);

    // Nor does the old error, seen again, excuse a rank that is late later on.
    if (world.rank() == 1) {
      expect_error(world.status(), kUnavailable);
      wait_until([&] { return !pair->status().ok(); });
    } else {
      expect_error(barrier(*pair, {.timeout = absl::Milliseconds(200)}), kDeadlineExceeded,
                   {"rank 1 did not arrive"});
    }
  });
}

TEST_CASE("Leaving a group in which a peer had only a refused call fails no other group",
          "[host]") {
  std::atomic<int> refused = 0;
  on_ranks(3, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1, 2}));
    if (world.rank() == 2) {
      // A call on a group that has already failed would get that failure instead.
      wait_until([&] { return refused == 2; });
      group.reset();
    } else {
      expect_error(broadcast(tensor_of<int>({1}), /*root=*/7, *group), kInvalidArgument);
      ++refused;
      wait_until([&] { return detail::communicator_of(*group).health().failed(); });
      // Long enough for rank 2 to take over an error of these ranks.
      let_threads_run_for(absl::Milliseconds(200));
    }
    expect_usable(world);
    if (group) expect_error(barrier(*group), kUnavailable, {"rank 2 left"});
  });
}

TEST_CASE("A loss that reaches a refused call from another group fails no third group", "[host]") {
  Gathering survivors(2);
  on_ranks(3, [&](const ProcessGroup& world) {
    const std::optional<ProcessGroup> refusing = ok(world.subgroup({0, 1}));
    const std::optional<ProcessGroup> deserted = ok(world.subgroup({1, 2}));
    if (world.rank() == 2) return;
    if (world.rank() == 1) {
      expect_error(barrier(*deserted), kUnavailable, {"rank 2 left"});
    } else {
      expect_error(broadcast(tensor_of<int>({1}), /*root=*/7, *refusing), kInvalidArgument);
      wait_until([&] { return detail::communicator_of(*refusing).health().failed(); });
      ok(published_error(world));
    }
    survivors.join();
  });
}

TEST_CASE("A withheld failure is not published after the rank has recovered", "[host]") {
  Gathering failed(3);
  on_ranks(3, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> group = ok(world.subgroup({0, 1, 2}));
    if (world.rank() == 2) {
      group.reset();
    } else {
      expect_error(broadcast(tensor_of<int>({1}), /*root=*/7, *group), kInvalidArgument);
      // A peer's announcement already makes the group count as failed, before this rank records it.
      wait_until(
          [&] { return detail::communicator_of(world).engine().rank_error().failures() > 0; });
    }
    failed.join();
    const ProcessGroup shrunk = ok(world.shrink());
    if (group) expect_error(group->status(), kUnavailable, {"rank 2 left"});
    ok(published_error(shrunk));
    expect_usable(shrunk);
  });
}

TEST_CASE("A failure that a refused call finds is published when it stops a real call", "[host]") {
  Gathering posted(1);
  Gathering survivors(2);
  on_ranks(3, [&](const ProcessGroup& world) {
    if (world.rank() == 2) return posted.await();
    if (world.rank() == 0) {
      const Future<Tensor> message = recv({1}, DType::kInt32, 1, world);
      expect_error(broadcast(tensor_of<int>({1}), /*root=*/7, world), kInvalidArgument);
      posted.arrive();
      wait_until([&] { return message.ready(); });
      expect_error(published_error(world), kUnavailable, {"rank 2 left"});
      expect_error(message, kUnavailable, {"rank 2 left"});
    }
    survivors.join();
  });
}

TEST_CASE("A rank that hangs with a call posted is named as late, and not as part of a cycle",
          "[host]") {
  Gathering done(1);
  on_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 0) {
      const Future<Tensor> prefetched = recv({1}, DType::kInt32, 1, world);
      done.await();
      return;
    }
    expect_error(barrier(world, {.timeout = absl::Seconds(1)}), kDeadlineExceeded,
                 {"rank 0 did not arrive", "no thread of rank 0 is waiting",
                  "the last call of rank 0 was recv"});
    done.arrive();
  });
}

TEST_CASE("Even the shortest timeout names the late rank, and does not blame the network",
          "[host]") {
  Gathering done(1);
  on_ranks(2, [&](const ProcessGroup& world) {
    if (world.rank() == 0) return done.await();
    const absl::Status error = barrier(world, {.timeout = absl::Milliseconds(1)}).wait();
    done.arrive();
    expect_error(error, kDeadlineExceeded, {"rank 0 did not arrive"});
  });
}

TEST_CASE("A timeout names the rank that holds the others up", "[ranks4]") {
  Gathering all(4);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    if (world.rank() == 0) {
      expect_error(barrier({mesh, "tp"}, {.timeout = absl::Seconds(2)}), kDeadlineExceeded,
                   {"rank 3 did not arrive within 2s, and so kept rank 1 from call",
                    "the last call of rank 3 was"});
      mesh.abort();
    } else if (world.rank() == 1) {
      expect_error(sum_over({mesh, "dp"}), kAborted);
    }
    all.join();
  });
}

void check_cycle(absl::Duration timeout) {
  const SourceLocation places[] = {SourceLocation::current(),  // On lines of their own.
                                   SourceLocation::current()};
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world, timeout);
    const bool on_dp = world.rank() == 0 || world.rank() == 3;
    const Future<Tensor> sum = sum_over({mesh, on_dp ? "dp" : "tp"}, places[on_dp ? 0 : 1]);
    expect_error(
        sum, kDeadlineExceeded,
        {"in a cycle", "rank 0 waits for rank 2", "rank 1 waits for rank 0", "group \"dp\"",
         "group \"tp\"", file_and_line(places[0]), file_and_line(places[1])});
    // The ranks regroup, one of them slowly.
    if (world.rank() == 2) absl::SleepFor(absl::Milliseconds(200));
    ok(barrier(world));
  });
}

TEST_CASE("A cycle across groups is reported as one, with each call's place", "[ranks4]") {
  check_cycle(absl::Seconds(2));
}

TEST_CASE("A cycle that cannot end is reported long before the timeout", "[host]") {
  const std::jthread clock = fast_forward_in_background(kPastDeadlockSearch);
  check_cycle(absl::Hours(1));
}

TEST_CASE("A cycle that a second thread will break is left alone", "[host]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const ProcessGroup other = *ok(world.subgroup({0, 1}));
    if (world.rank() == 1) {
      ok(barrier(other));
      ok(barrier(other));
      ok(barrier(world));
      return;
    }
    std::atomic<bool> has_called = false;
    const std::jthread helper([&] {
      static_cast<void>(barrier(other).wait());
      has_called = true;
      fast_forward(kPastDeadlockSearch);
      static_cast<void>(barrier(other));
    });
    wait_until([&] { return has_called.load(); });
    ok(barrier(world));
  });
}

TEST_CASE("Split sizes that disagree name the pair and both counts, in a large group too",
          "[host]") {
  on_ranks(12, [](const ProcessGroup& world) {
    // Every rank sends its own number of rows, and rank 10 expects one too few from rank 11.
    const Shape sent(12, world.rank() + 1);
    Shape expected(12);
    std::iota(expected.begin(), expected.end(), 1);
    if (world.rank() == 10) --expected[11];
    expect_error(all_to_all_single(owned(pattern({12 * sent[0]}, 0)), world,
                                   {.input_splits = sent, .output_splits = expected}),
                 kFailedPrecondition,
                 {"rank 11 sends a length of 12 on dim 0, but rank 10 expects 11",
                  "rank 11 called all_to_all_single"});
  });
}

TEST_CASE("Aborting a mesh, from any thread, releases the waiters of all its groups", "[ranks4]") {
  Gathering waiting(3);
  Gathering all(4);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    if (world.rank() == 3) {
      waiting.await();
      std::jthread([&] { ok(mesh.slice({"tp"})).abort("loss is NaN"); }).join();
    }
    // Rank 0 waits in a group without rank 3, and rank 2 in one that is made only now.
    const Future<Tensor> sum = world.rank() == 2   ? sum_over({mesh, {"tp", "dp"}})
                               : world.rank() == 1 ? sum_over({mesh, "dp"})
                                                   : sum_over({mesh, "tp"});
    waiting.arrive();
    expect_error(sum, kAborted, {"rank 3 aborted the mesh: loss is NaN"});
    expect_error(sum_over({mesh, "dp"}), kAborted);
    all.join();
    ok(barrier(world));
  });
}

TEST_CASE("Survivors shrink, build a new mesh, and can shrink again", "[ranks4]") {
  Gathering used(4);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    expect_usable(world);
    // The next call's failure would also interrupt a rank that is still in this one.
    used.join();
    if (world.rank() == 1) return;
    expect_error(sum_over(world), kUnavailable, {"rank 1"});
    const ProcessGroup three = ok(world.shrink());
    EXPECT(three.world_ranks() == std::vector{0, 2, 3} && three.timeout() == world.timeout());
    expect_error(world.shrink(), kRefused, {"shrunk already"});
    {
      const DeviceMesh mesh = ok(DeviceMesh::create(three, {{"dp", kInferSize}}));
      EXPECT(values_of<int>(ok(sum_over({mesh, "dp"}))) == std::vector{3});
    }
    if (world.rank() == 0) return;
    expect_error(sum_over(three), kUnavailable, {"rank 0"});
    const ProcessGroup two = ok(three.shrink());
    EXPECT(two.rank() == world.rank() - 2);
    expect_usable(two);
  });
}

TEST_CASE("A rank that aborts the mesh passes on why, and all can then shrink", "[ranks4]") {
  Gathering told(1);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    if (world.rank() == 3) return;
    if (world.rank() == 1) {
      expect_error(sum_over({mesh, "dp"}), kUnavailable);
      mesh.abort("a rank is lost");
      told.arrive();
    } else {
      told.await();
      // On one host an abort is seen at once. Between hosts the news has to travel.
      if (world.backend() != "shm") wait_until([&] { return !ok(mesh.group("dp")).status().ok(); });
      expect_error(sum_over({mesh, "dp"}), kAborted, {"a rank is lost; before that, rank 3 left"});
    }
    expect_usable(ok(world.shrink()));
  });
}

TEST_CASE("Shrinking drops ranks that are excluded or late, and tells them", "[host]") {
  const bool excludes = GENERATE(false, true);
  Gathering shrunk(2);
  Gathering ready(3);
  on_ranks(3, [&](const ProcessGroup& world) {
    expect_error(world.shrink({.exclude = {3}}), kRefused, {"excluded rank"});
    ready.join();
    if (world.rank() == 2) {
      shrunk.await();
      // Between hosts the news travels, and the others do not wait for an excluded rank to get it.
      if (world.backend() != "shm") wait_until([&] { return !world.status().ok(); });
      expect_error(world.status(), kAborted, {"shrinking"});
      expect_error(world.shrink(), kFailedPrecondition, {"rank 2 was dropped"});
      return;
    }
    const ProcessGroup pair = ok(world.shrink(
        excludes ? ShrinkOptions{.exclude = {2}} : ShrinkOptions{.timeout = absl::Seconds(1)}));
    shrunk.arrive();
    EXPECT(pair.world_ranks() == std::vector{0, 1});
    expect_usable(pair);
  });
}

TEST_CASE("A rank goes on alone if the only other is stuck, even if that is rank 0", "[host]") {
  const bool excludes = GENERATE(false, true);
  Gathering ready(2);
  Gathering shrunk(1);
  on_ranks(2, [&](const ProcessGroup& world) {
    ready.join();
    if (world.rank() == 0) {
      shrunk.await();
      return expect_error(world.shrink(), kFailedPrecondition, {"rank 0 was dropped"});
    }
    const absl::StatusOr<ProcessGroup> alone =
        world.shrink(excludes ? ShrinkOptions{.exclude = {0}}
                              : ShrinkOptions{.timeout = absl::Milliseconds(100)});
    shrunk.arrive();
    EXPECT(ok(alone).world_ranks() == std::vector{1});
  });
}

// Blocks in a barrier on `group`, in one of the ways in which a thread can depend on a call.
absl::Status block_in_barrier(int way, const ProcessGroup& group) {
  const Future<void> call = barrier(group);
  if (way == 0) return call.wait();
  if (way == 1) return when_all(call.then([] { return 1; }), Future<int>(2)).wait().status();
  // A later call of the group.
  const Future<void> next = barrier(group);
  return when_all(Future<void>(absl::OkStatus()).then([=] { return next; })).wait().status();
}

TEST_CASE("A call that no thread is blocked in does not hide a cycle", "[ranks3]") {
  const int way = GENERATE(0, 1, 2);
  // The second is reported by the search for cycles that cannot end.
  const absl::Duration timeout = way == 2 ? absl::Hours(1) : absl::Seconds(1);
  const std::jthread clock =
      way == 2 ? fast_forward_in_background(kPastDeadlockSearch) : std::jthread();
  Gathering told(2);
  on_failing_ranks(3, [&](const ProcessGroup& world) {
    const auto first = ok(world.subgroup({0, 1}, {.timeout = timeout}));
    const auto second = ok(world.subgroup({0, 1}, {.timeout = timeout}));
    if (world.rank() == 2) {
      told.await();
      return ok(when_all(send(tensor_of<int>({1}), 0, world), send(tensor_of<int>({1}), 1, world))
                    .wait()
                    .status());
    }
    const Future<Tensor> early = recv({1}, DType::kInt32, 2, world, {.device = test_device()});
    const absl::Status error = block_in_barrier(way, world.rank() == 0 ? *first : *second);
    told.arrive();
    expect_error(error, kDeadlineExceeded,
                 {"in a cycle", "rank 0 waits for rank 1", "rank 1 waits for rank 0"});
    expect(!contains(message_of(error), "rank 2"), message_of(error));
    ok(early);
  });
}

TEST_CASE("A timeout follows a blocked rank's operands, and not its other calls", "[ranks4]") {
  Gathering told(1);
  Gathering all(4);
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const auto hasty = ok(world.subgroup({0, 1}, {.timeout = absl::Seconds(1)}));
    const auto with_late = ok(world.subgroup({1, 3}));
    const auto with_idle = ok(world.subgroup({1, 2}));
    const auto alone = ok(world.subgroup({1}));
    if (world.rank() == 0) {
      const absl::Status error = barrier(*hasty).wait();
      told.arrive();
      expect(message_of(error).starts_with("rank 3 did not arrive"), message_of(error));
    } else if (world.rank() == 1) {
      const Future<void> early = barrier(*with_idle);
      ok(all_reduce(sum_over(*with_late), ReduceOp::kSum, *alone));
      ok(early);
    } else {
      told.await();
      ok(world.rank() == 2 ? barrier(*with_idle).wait() : sum_over(*with_late).wait().status());
    }
    all.join();
  });
}

}  // namespace
}  // namespace funcol::test
