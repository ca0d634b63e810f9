// Real processes that are killed, are paused or exit.
#include <absl/time/clock.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "rank_processes.h"
#include "runtime/group_handle.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/clock.h"

namespace funcol::test {
namespace {

absl::Status sum_until_failure(const ProcessGroup& world, int steps = INT32_MAX) {
  const std::vector<Array> all = patterns(world.size(), {5000});
  const Array expected = sum(all);
  for (int step = 0; step < steps; ++step) {
    if (step == 10) std::cout << "looping" << std::endl;
    const absl::StatusOr<Tensor> result =
        all_reduce(owned(all[world.rank()]), ReduceOp::kSum, world).wait();
    if (!result.ok()) return result.status();
    expect_tensor(*result, expected);
  }
  return absl::OkStatus();
}

TEST_CASE("Field fault 14: a killed rank is named, and the survivors shrink and go on") {
  if (as_rank([](const ProcessGroup& world) {
        expect_error(sum_until_failure(world), absl::StatusCode::kUnavailable, {"rank 2 died"});
        expect_error(barrier(world), absl::StatusCode::kUnavailable, {"rank 2 died"});
        const ProcessGroup survivors = ok(world.shrink());
        EXPECT(survivors.world_ranks() == std::vector{0, 1, 3});
        const DeviceMesh mesh = ok(DeviceMesh::create(survivors, {{"dp", 3}}));
        ok(sum_until_failure(ok(mesh.group("dp")), 5));
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(4);
  REQUIRE(ranks[2]->wait_for_output("looping"));
  ranks[2]->send_signal(SIGKILL);
  for (const int rank : {0, 1, 3}) require_rank_passed(ranks[rank]->wait(), rank);
}

TEST_CASE("Field fault 14: a paused rank harms nothing in time, and is named past the timeout") {
  if (as_rank([](const ProcessGroup& world) {
        if (world.rank() == 2) {
          std::cout << "pausing" << std::endl;
          raise(SIGSTOP);
        }
        ok(sum_until_failure(world, 5));
        if (world.rank() == 2) raise(SIGSTOP);
        expect_error(barrier(world, {.timeout = absl::Seconds(1)}),
                     absl::StatusCode::kDeadlineExceeded,
                     {"rank 2 did not arrive", "the last call of rank 2 was all_reduce"});
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(4);
  REQUIRE(ranks[2]->wait_for_output("pausing"));
  siginfo_t stopped{};
  REQUIRE(waitid(P_PID, ranks[2]->pid(), &stopped, WSTOPPED) == 0);
  let_threads_run_for(absl::Milliseconds(300));
  ranks[2]->send_signal(SIGCONT);
  for (const int rank : {0, 1, 3}) require_rank_passed(ranks[rank]->wait(), rank);
  ranks[2]->send_signal(SIGKILL);
}

// Waits until world ranks 2 and 3 have died, and fails no group that a test uses.
void await_two_deaths(const ProcessGroup& world) {
  for (const int victim : {2, 3}) {
    wait_until([&] {
      return detail::is_lost(detail::communicator_of(world).membership().presence(victim));
    });
  }
}

TEST_CASE("Survivors that were told of several deaths go on without them all") {
  if (as_rank([](const ProcessGroup& world) {
        const auto pair = ok(world.subgroup({0, 1}));
        const auto with_both = ok(world.subgroup({0, 2, 3}));
        const auto with_last = ok(world.subgroup({1, 3}));
        if (world.rank() >= 2) raise(SIGKILL);
        await_two_deaths(world);
        expect_error(barrier(world.rank() == 0 ? *with_both : *with_last),
                     absl::StatusCode::kUnavailable,
                     {world.rank() == 0 ? "ranks 2, 3 died" : "rank 3 died"});
        if (world.rank() == 1) absl::SleepFor(absl::Milliseconds(300));
        expect_usable(*pair);
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(4);
  for (const int rank : {0, 1}) require_rank_passed(ranks[rank]->wait(), rank);
}

TEST_CASE("A second death is news to a rank that knew only of the first") {
  if (as_rank([](const ProcessGroup& world) {
        const auto pair = ok(world.subgroup({0, 1}));
        const auto with_first = ok(world.subgroup({0, 1, 2}));
        const auto with_second = ok(world.subgroup({1, 3}));
        if (world.rank() >= 2) raise(SIGKILL);
        await_two_deaths(world);
        expect_error(barrier(*with_first), absl::StatusCode::kUnavailable, {"rank 2 died"});
        expect_error(barrier(world.rank() == 0 ? *pair : *with_second),
                     absl::StatusCode::kUnavailable, {"rank 3 died"});
        wait_until([&] { return !pair->status().ok(); });
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(4);
  for (const int rank : {0, 1}) require_rank_passed(ranks[rank]->wait(), rank);
}

TEST_CASE("A process that exits with its futures alive prints their errors and pending calls") {
  if (as_rank([](const ProcessGroup& world) {
        const ProcessGroup other = *ok(world.subgroup({0, 1}));
        const Future<Tensor> sum =
            all_reduce(owned(pattern({2 + world.rank()}, 0)), ReduceOp::kSum, world);
        if (world.rank() == 1) {
          expect_error(sum, kDisagreed);
          return wait_until([&] {
            return detail::is_lost(detail::communicator_of(other).membership().presence(0));
          });
        }
        const Future<Tensor> unsent = recv({1}, DType::kInt32, 1, other);
        std::exit(0);
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(2);
  const ProcessResult exited = ranks[0]->wait();
  INFO(exited);
  CHECK(contains(exited.err, "nobody collected this error: FAILED_PRECONDITION: ranks disagree"));
  CHECK(contains(exited.err, "the process exits before the end of message 1"));
  const ProcessResult stayed = ranks[1]->wait();
  require_rank_passed(stayed, 1);
  CHECK(stayed.err.empty());
}

}  // namespace
}  // namespace funcol::test
