// Real processes that are killed or paused.
#include <absl/time/clock.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <vector>

#include "rank_processes.h"
#include "support/array.h"
#include "support/catch.h"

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
  absl::SleepFor(absl::Milliseconds(300));
  ranks[2]->send_signal(SIGCONT);
  for (const int rank : {0, 1, 3}) require_rank_passed(ranks[rank]->wait(), rank);
  ranks[2]->send_signal(SIGKILL);
}

}  // namespace
}  // namespace funcol::test
