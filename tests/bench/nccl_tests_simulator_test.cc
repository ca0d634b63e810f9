#include <absl/strings/str_cat.h>

#include <array>

#include "base/status.h"
#include "bench/harness.h"
#include "bench/run_nccl_tests.h"
#include "common/lent_memory.h"
#include "funcol/process_group/thread_ranks.h"

namespace funcol::test {
namespace {

TEST_CASE("nccl-tests' programs check clean on GPUs, also aggregated and as graphs") {
  const std::string flags = GENERATE("-w 0 -G 2", "-m 2 -G 2", "-m 2 -z 3 -y 1");
  for (const std::string& program : kPrograms) {
    const ProcessResult result =
        run_line(absl::StrCat(program, " -b 8 -e 8K -f 1024 -g 3 -n 2 ", flags));
    check_clean(result, 2);
    CHECK(contains(result.out, "3 ranks, backend nccl, device funcol simulator"));
    CHECK_FALSE(contains(result.out, "NO GPU"));
  }
}

TEST_CASE("ranks take consecutive GPUs, and too few are an error") {
  const std::string line = "all_reduce_perf -b 1K -e 1K -n 2 ";
  const ProcessResult shifted = run_line(line + "-t 2", {"env", "NCCL_TESTS_DEVICE=2"});
  check_clean(shifted, 1);
  CHECK((contains(shifted.out, "device  2 funcol") && contains(shifted.out, "device  3 funcol")));

  const ProcessResult few = run_line(line + "-t 2 -g 3");
  CHECK(few.exit_status == 2);
  CHECK(contains(few.err, "needs 6, starting at GPU 0, but this process sees 4"));
  const ProcessResult launched = run_line(line + "-g 3", {FUNCOL_COMMAND, "run", "-n", "2", "--"});
  CHECK(launched.exit_status != 0);
  CHECK(contains(launched.err, "needs 3, starting at GPU 3"));
  CHECK(contains(run_line(line + "--backend shm -g 6").out, "NO GPU IS USED"));
  CHECK(run_line(line, {"env", "FUNCOL_NCCL_LIBRARY=/nonexistent"}).exit_status == 2);
  CHECK(contains(run_line(line + "-g 2 -G 1 --inject corrupt").out, ": 2 FAILED\n"));
}

TEST_CASE("a graph's calls are made once, and run at each launch") {
  std::array<int, 2> calls = {};
  std::array<int, 2> values = {};
  const auto body = [&](const ProcessGroup& world) -> absl::Status {
    FUNCOL_ASSIGN_OR_RETURN(const auto where, tools::get_device_stream(world.device(), 1));
    FUNCOL_ASSIGN_OR_RETURN(auto memory, tools::LentMemory::make({std::byte{1}}, where));
    const Buffer buffer = {memory.data(), 1, DType::kUInt8, where.device};
    const auto double_it = [&] {
      ++calls.at(world.rank());
      return world.all_reduce(buffer, buffer, ReduceOp::kSum, {.stream = where.stream})
          .wait_on(where.stream);
    };
    const tools::bench::Harness harness = {
        .world = &world,
        .device_stream = where,
        .repeats = {.warmups = 0, .iterations = 2, .checks = 0},
        .batching = {.graph_launches = 3, .connects_first = true}};
    FUNCOL_RETURN_IF_ERROR(harness.mean({.call = double_it}).status());
    FUNCOL_ASSIGN_OR_RETURN(const tools::Bytes bytes, memory.read(where.stream));
    values.at(world.rank()) = std::to_integer<int>(bytes.at(0));
    return absl::OkStatus();
  };
  REQUIRE_OK(run_ranks_as_threads(2, body, {.backend = "nccl"}));
  CHECK(calls == std::array{3, 3});
  CHECK(values == std::array{1 << 7, 1 << 7});
}

}  // namespace
}  // namespace funcol::test
