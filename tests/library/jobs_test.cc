// Whole jobs of real processes: long runs, deaths, and scarce cores and memory.
#include <absl/time/clock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"
#include "rank_processes.h"
#include "support/array.h"
#include "support/catch.h"
#include "support/platform.h"

namespace funcol::test {
namespace {

using enum ReduceOp;
using detail::text;

constexpr int64_t kMebibyte = 1 << 20;

rusage own_usage() {
  rusage usage{};
  EXPECT(getrusage(RUSAGE_SELF, &usage) == 0);
  return usage;
}

absl::Duration cpu_time() {
  const rusage usage = own_usage();
  return absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime);
}

// A command that confines another to two of the cores that this process may use.
std::vector<std::string> on_two_cores() {
  cpu_set_t allowed;
  EXPECT(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE && cores.size() < 2; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return {"taskset", "-c", text(cores.front(), ",", cores.back())};
}

// Gives this thread and its children a container's 64 MB /dev/shm, which no other test writes to.
void mount_small_dev_shm_or_skip() {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") != 0) {
    skip("a private mount takes root");
  }
}

// Every shared segment that could outlive its processes: POSIX ones, and System V ids.
std::set<std::string> named_segments() {
  std::set<std::string> segments;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm")) {
    segments.insert(entry.path());
  }
  std::ifstream table("/proc/sysvipc/shm");
  for (std::string key, id, rest; table >> key >> id && std::getline(table, rest);) {
    segments.insert(id);
  }
  return segments;
}

void announce_loop() { std::cout << "looping" << std::endl; }

TEST_CASE("A rank that is one call ahead never disturbs what its peer is reading") {
  on_processes(2, [](const ProcessGroup& world) {
    // Both ranks draw the same numbers.
    std::mt19937 random(2);
    const int rank = world.rank();
    for (int step = 0; step < 10000; ++step) {
      const int64_t half = 1 + random() % (1U << random() % (step % 50 == 0 ? 19 : 15));
      const bool delayed = random() % 16 == 0 && rank == step / 1000 % 2;
      const auto pause = absl::Microseconds(random() % 500);
      const std::vector<Array> all = patterns(2, {2 * half}, step);
      const Tensor x = random() >> rank & 1 ? owned(all[rank]) : borrowed(all[rank]);
      const Future<Tensor> result = step % 3 == 0   ? all_gather_tensor(x, 0, world)
                                    : step % 3 == 1 ? all_reduce(x, kSum, world)
                                                    : reduce_scatter_tensor(x, kSum, 0, world);
      if (delayed) absl::SleepFor(pause);
      expect_tensor(ok(result), step % 3 == 0   ? join(all, 0)
                                : step % 3 == 1 ? sum(all)
                                                : chunk(sum(all), 0, rank, 2));
    }
  });
}

void check_unwaited_calls(const ProcessGroup& world, bool drops) {
  const std::vector<Array> all = patterns(2, {kMebibyte / 4});
  const Tensor x = owned(all[world.rank()]);
  for (int step = 0; step < 10000; ++step) {
    const Future<Tensor> result = all_reduce(x, kSum, world);
    if (!drops) ok(result);
  }
  expect_tensor(ok(all_reduce(x, kSum, world)), sum(all));
  // The results come to 10,000 MiB.
  const int64_t peak_mebibytes = own_usage().ru_maxrss / 1024;
  expect(peak_mebibytes < 500, text("bounded memory, but the peak was ", peak_mebibytes, " MiB"));
}

TEST_CASE("Memory stays bounded when nobody waits") {
  on_processes(2, [](const ProcessGroup& world) { check_unwaited_calls(world, true); });
}

TEST_CASE("Memory stays bounded when only one rank waits") {
  on_processes(2,
               [](const ProcessGroup& world) { check_unwaited_calls(world, world.rank() == 0); });
}

TEST_CASE("A rank that exits with calls still queued finishes them first") {
  on_processes(2, [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(2, {100000});
    if (world.rank() == 1) absl::SleepFor(absl::Milliseconds(200));
    for (int step = 0; step < 20; ++step) {
      const Future<Tensor> result = all_reduce(owned(all[world.rank()]), kSum, world);
      if (world.rank() == 1) expect_tensor(ok(result), sum(all));
    }
  });
}

TEST_CASE("A killed rank is named by all the others, and what it sent stays readable") {
  const auto body = [](const ProcessGroup& world) {
    const std::vector<Array> all = patterns(4, {100000});
    const Tensor x = owned(all[world.rank()]);
    const Tensor from_victim = ok(broadcast(x, 2, world));
    const ProcessGroup unused = *ok(world.subgroup({3, 2, 1, 0}));
    const ProcessGroup survivors = ok(world.subgroup({0, 1, 3})).value_or(world);
    ok(barrier(world));
    announce_loop();
    absl::Status status;
    while (status.ok()) status = status_of(all_reduce(x, kSum, world));
    for (const absl::Status& failure : {status, barrier(world).wait(), barrier(unused).wait()}) {
      expect_error(failure, absl::StatusCode::kUnavailable, {"rank 2"});
    }
    expect_tensor(from_victim, all[2]);
    expect_usable(survivors);
  };
  if (as_rank(body)) return;
  const auto ranks = start_ranks_by_hand(4);
  for (const auto& rank : ranks) REQUIRE(rank->wait_for_output("looping"));
  ranks[2]->send_signal(SIGKILL);
  for (const int rank : {0, 1, 3}) require_rank_passed(ranks[rank]->wait(), rank);
}

TEST_CASE("Eight ranks on two cores do a thousand small calls in seconds") {
  const auto body = [](const ProcessGroup& world) {
    const detail::Deadline deadline(absl::Seconds(30));
    for (int step = 0; step < 1000; ++step) expect_usable(world);
    EXPECT(!deadline.passed());
  };
  on_processes(8, body, on_two_cores());
}

TEST_CASE("A rank that waits for a late peer uses almost no CPU") {
  on_processes(2, [](const ProcessGroup& world) {
    expect_usable(world);
    const absl::Duration before = cpu_time();
    if (world.rank() == 1) absl::SleepFor(absl::Seconds(5));
    expect_usable(world);
    const absl::Duration used = cpu_time() - before;
    expect(used < absl::Milliseconds(250), text("almost no CPU, but used ", used));
  });
}

TEST_CASE("Eight ranks reduce 256 MB with a container's small /dev/shm", "[.][dev-shm]") {
  const auto body = [](const ProcessGroup& world) {
    // A row's length is odd, so that a piece in the wrong place shows.
    const std::vector<Array> rows = patterns(8, {1, kMebibyte + 1});
    const Tensor x = ok(ok(owned(rows[world.rank()]).expand({64, -1})).contiguous());
    const Tensor result = ok(all_reduce(x, kSum, world));
    const Array total = sum(rows);
    for (int row = 0; row < 64; ++row) expect_tensor(ok(result.narrow(0, row, 1)), total);
  };
  if (as_rank(body)) return;
  mount_small_dev_shm_or_skip();
  launch_ranks(8);
}

TEST_CASE("Jobs that are killed, some during start-up, leave no shared memory behind",
          "[.][dev-shm]") {
  const auto body = [](const ProcessGroup& world) {
    const Tensor x = owned(pattern({kMebibyte}, world.rank()));
    ok(all_reduce(x, kSum, world));
    announce_loop();
    while (true) ok(all_reduce(x, kSum, world));
  };
  if (as_rank(body)) return;
  mount_small_dev_shm_or_skip();
  const std::set<std::string> before = named_segments();
  for (int job = 0; job < 20; ++job) {
    const auto ranks = start_ranks_by_hand(2);
    if (job % 2 == 0) {
      absl::SleepFor(absl::Milliseconds(job));
    } else {
      REQUIRE(ranks[0]->wait_for_output("looping"));
    }
    for (const auto& rank : ranks) rank->send_signal(SIGKILL);
    for (const auto& rank : ranks) rank->wait();
  }
  CHECK(std::ranges::includes(before, named_segments()));
}

// No two offsets a power of two apart hold the same bytes.
uint64_t word_at(int rank, int64_t index) {
  return (2 * index + rank + 1) * 0x9e3779b97f4a7c15 >> 3;
}

// `result` is pieces of `length` bytes from `first_rank` on, each from `offset` in its input.
void expect_pieces(const Tensor& result, int first_rank, int64_t offset, int64_t length,
                   SourceLocation where = SourceLocation::current()) {
  const absl::Span<const uint8_t> bytes = ok(result.values<uint8_t>(), where);
  const auto check_around = [&](int64_t middle) {
    const int64_t end = std::min(middle + 32, result.numel());
    for (int64_t at = std::max<int64_t>(middle - 32, 0); at < end; ++at) {
      const int64_t source = offset + at % length;
      const uint64_t word = word_at(first_rank + static_cast<int>(at / length), source / 8);
      if (bytes[at] != reinterpret_cast<const uint8_t*>(&word)[source % 8]) {
        expect(false, text("another byte at offset ", at), where);
      }
    }
  };
  // Every mebibyte, which takes in 2^31 and 2^32.
  for (int64_t at = 0; at < result.numel(); at += kMebibyte) check_around(at);
  check_around(result.numel());
}

// Takes 13 GB of memory, so it runs only when asked for: library_process_test '[long]'.
TEST_CASE("Counts and offsets past 32 bits are right", "[.][long]") {
  on_processes(2, [](const ProcessGroup& world) {
    constexpr int64_t kCount = (int64_t{1} << 31) + 8;
    Tensor x = ok(Tensor::empty({kCount}, DType::kUInt8));
    auto* words = static_cast<uint64_t*>(ok(x.mutable_data()));
    const int rank = world.rank();
    for (int64_t index = 0; index < kCount / 8; ++index) words[index] = word_at(rank, index);

    const auto sized = [](Tensor result, int64_t count) {
      EXPECT(result.numel() == count);
      return result;
    };
    expect_pieces(sized(ok(all_to_all_single(x, world)), kCount), 0, rank * kCount / 2, kCount / 2);
    expect_pieces(sized(ok(all_to_all({x, x}, world))[1 - rank], kCount), 1 - rank, 0, kCount);
    expect_pieces(sized(ok(all_gather_tensor(x, 0, world)), 2 * kCount), 0, 0, kCount);
    const Tensor lent = ok(Tensor::from_blob(x.data(), {kCount}, DType::kUInt8));
    for (const Tensor& input : {x, lent}) {
      expect_pieces(sized(ok(broadcast(input, 1, world)), kCount), 1, 0, kCount);
    }
  });
}

}  // namespace
}  // namespace funcol::test
