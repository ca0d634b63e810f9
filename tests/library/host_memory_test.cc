// What a host's ranks take from the system, and that it is given back.
#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "heap_usage.h"
#include "rank_processes.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/platform.h"

namespace funcol::test {
namespace {

Tensor mebibytes(int64_t count) { return ok(Tensor::zeros({count << 20}, DType::kUInt8)); }

TEST_CASE("Start-up and new groups commit little for each rank") {
  on_processes(64, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 8}, {"tp", 8}}));
    const ProcessGroup all = ok(ok(mesh.flatten("all")).group("all"));
    ok(barrier(all));
    EXPECT(committed_mebibytes() <= world.size() / 2);
    ok(barrier(world));
  });
}

TEST_CASE("Groups and messages that only some members join are freed with their mesh") {
  on_processes(4, [](const ProcessGroup& world) {
    const int64_t before = host_memory_stats().bytes_in_use;
    for (int round = 0; round < 30; ++round) {
      const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
      if (world.rank() != round % 4) continue;
      const ProcessGroup all = ok(ok(mesh.flatten("all")).group("all"));
      const Future<void> unanswered = send(mebibytes(0), (all.rank() + 1) % 4, all);
      all.abort("nobody else joins it");
      EXPECT(!status_of(unanswered).ok());
    }
    ok(barrier(world));
    wait_until([&] { return host_memory_stats().bytes_in_use <= before; });
    ok(barrier(world));
  });
}

// Rank 1 ends with tensors of its own, a cache, and holds on rank 0's blocks.
void outlive_rank_one(const ProcessGroup& world) {
  const Array array = pattern({1 << 20}, 0);
  const Tensor from_one = ok(broadcast(owned(array), 1, world));
  const Tensor larger_from_one = ok(broadcast(mebibytes(64), 1, world));
  Tensor from_zero = ok(broadcast(mebibytes(64), 0, world));
  if (world.rank() == 1) {
    const Tensor own = mebibytes(100);
    mebibytes(50);
    ok(barrier(world));
    raise(SIGKILL);
  }
  from_zero = {};
  set_host_cache_limit(0);
  ok(barrier(world));
  wait_until([] { return committed_mebibytes() < 64 + 4 + 8; });
  EXPECT(host_memory_stats().bytes_in_use < 8 << 20);
  expect_tensor(from_one, array);
  EXPECT(committed_mebibytes() >= 64 + 4);
}

TEST_CASE("What a killed rank held is given back, except for what a survivor holds") {
  if (as_rank([](const ProcessGroup& world) {
        outlive_rank_one(world);
        // The survivor was the last holder.
        wait_until([] { return committed_mebibytes() < 8; });
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(2);
  require_rank_passed(ranks[0]->wait(), 0);
}

TEST_CASE("What a rank held is given back when it exits after its world has gone") {
  std::optional<Tensor> kept;
  int rank = 0;
  const Array array = pattern({1 << 20}, 0);
  if (as_rank([&](const ProcessGroup& world) {
        rank = world.rank();
        kept = ok(broadcast(owned(array), 1, world));
        if (rank == 1) mebibytes(200);
        ok(barrier(world));
      })) {
    if (rank == 0) wait_until([] { return committed_mebibytes() < 16; });
    expect_tensor(*kept, array);
    return;
  }
  launch_ranks(2);
}

TEST_CASE("A call is not finished from the freed memory of a rank that died in it") {
  if (as_rank([](const ProcessGroup& world) {
        const Tensor x = owned(pattern({16 << 20}, 0));
        ok(barrier(world));
        if (world.rank() == 1) {
          const Future<Tensor> posted = broadcast(x, 1, world);
          raise(SIGKILL);
        }
        wait_until([] { return committed_mebibytes() < 100; });
        expect_error(broadcast(x, 1, world), absl::StatusCode::kUnavailable, {"rank 1 died"});
      })) {
    return;
  }
  const auto ranks = start_ranks_by_hand(2);
  require_rank_passed(ranks[0]->wait(), 0);
}

// The folder of a new cgroup below this process's own. Empty if it may not make one.
std::string make_memory_cgroup(int64_t limit) {
  std::ifstream own("/proc/self/cgroup");
  for (std::string line; std::getline(own, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && !contains(line, ":memory:")) continue;
    const std::string folder = detail::text("/sys/fs/cgroup", unified ? "" : "/memory",
                                            line.substr(line.find('/')), "/funcol-", getpid());
    std::error_code error;
    if (!std::filesystem::create_directory(folder, error)) continue;
    // Opened for reading too, so that it is not created where the folder is not a cgroup.
    std::fstream file(folder + (unified ? "/memory.max" : "/memory.limit_in_bytes"));
    if (file << limit << std::flush) return folder;
    std::filesystem::remove(folder, error);
  }
  return "";
}

void hoard_or_go_on(const ProcessGroup& world) {
  std::vector<Tensor> hoard;
  while (world.rank() == 2) {
    // Blocks of all kinds: on small pages, on huge ones, and larger than what is left at the end.
    const int64_t kibibytes = hoard.size() % 100 == 99 ? 30 << 10 : hoard.size() % 2 ? 3000 : 12;
    absl::StatusOr<Tensor> next = Tensor::zeros({kibibytes << 10}, DType::kUInt8);
    if (!next.ok()) {
      expect_error(next, absl::StatusCode::kResourceExhausted, {"cgroup"});
      EXPECT(host_memory_stats().bytes_in_use > 700 << 20);
      std::cout << "refused" << std::endl;
      raise(SIGKILL);
    }
    hoard.push_back(*std::move(next));
  }
  absl::Status status;
  while (status.ok()) status = status_of(all_reduce(mebibytes(4), ReduceOp::kMax, world));
  expect_error(status, absl::StatusCode::kUnavailable, {"rank 2 died"});
  const ProcessGroup survivors = ok(world.shrink());
  EXPECT(survivors.size() == 3);
  // More than was left before the hoarder died.
  ok(all_reduce(mebibytes(150), ReduceOp::kMax, survivors));
}

TEST_CASE("In a cgroup of 1 GiB a hoarder is refused, and the others go on", "[.][cgroup]") {
  constexpr char kFolder[] = "FUNCOL_TEST_CGROUP";
  if (const char* folder = std::getenv(kFolder)) {
    std::ofstream(detail::text(folder, "/cgroup.procs")) << getpid();
  }
  if (as_rank(hoard_or_go_on)) return;
  const std::string folder = make_memory_cgroup(1 << 30);
  if (folder.empty()) skip("this process may not make a memory cgroup");
  const absl::Cleanup remove = [&] { rmdir(folder.c_str()); };
  setenv(kFolder, folder.c_str(), 1);
  const auto ranks = start_ranks_by_hand(4);
  for (const int rank : {0, 1, 3}) require_rank_passed(ranks[rank]->wait(), rank);
  CHECK(contains(ranks[2]->wait().out, "refused"));
}

}  // namespace
}  // namespace funcol::test
