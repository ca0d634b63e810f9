#include "gpu_ranks.h"

#include <absl/strings/str_join.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <future>
#include <numeric>
#include <string>
#include <vector>

#include "base/status.h"
#include "calls.h"
#include "support/catch.h"
#include "support/clock.h"
#include "support/simulation.h"

namespace funcol::test {
namespace {

using Body = absl::FunctionRef<void(const GpuRank& me)>;

// Ranks that share a GPU take turns on it, and NCCL's first calls load its kernels.
constexpr absl::Duration kTimeout = absl::Seconds(30);

// What went wrong, or nothing.
std::string play(const ProcessGroup& side_channel, std::shared_ptr<Store> store, Body body,
                 const GpuRanksOptions& options) {
  const int rank = side_channel.rank();
  try {
    const Gpu& gpu = Gpu::of(Device::cuda(rank % cuda().device_count));
    const ProcessGroup world = ok(init({.rank = rank,
                                        .size = side_channel.size(),
                                        .store = std::move(store),
                                        .timeout = kTimeout,
                                        .allocator = options.allocator,
                                        .backend = options.backend}));
    body({world, gpu, rank, world.size(), side_channel});
    return "";
  } catch (const std::exception& failure) {
    side_channel.abort("its test failed");
    return detail::text("rank ", rank, ": ", failure.what(), "\n");
  }
}

std::string play_as_process(Body body, const GpuRanksOptions& options) {
  // With fewer queues than streams, the driver may line a stream up behind a gated one.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  const ProcessGroup side_channel = ok(init({.timeout = 2 * kTimeout, .backend = "shm"}));
  REQUIRE(side_channel.size() >= 2);
  return play(side_channel, nullptr, body, options);
}

std::string play_as_threads(Body body, const GpuRanksOptions& options) {
  REQUIRE(cuda().device_count >= 2);
  std::vector<std::string> failures(cuda().device_count);
  const std::shared_ptr<Store> store = make_memory_store();
  const auto thread = [&](const ProcessGroup& side_channel) {
    failures[side_channel.rank()] = play(side_channel, store, body, options);
    return absl::OkStatus();
  };
  REQUIRE_OK(run_ranks_as_threads(cuda().device_count, thread,
                                  {.timeout = 2 * kTimeout, .backend = "shm"}));
  return absl::StrJoin(failures, "");
}

}  // namespace

void give_background_threads_time() { let_threads_run_for(absl::Milliseconds(250)); }

void GpuRank::meet(SourceLocation where) const { ok(side_channel.barrier(), where); }

void GpuRank::rank_zero_first(absl::FunctionRef<void()> step) const {
  if (rank == 0) step();
  meet();
  if (rank != 0) step();
}

Tensor warm_input(const GpuRank& me) {
  warm_up(me.world, me.gpu);
  return me.gpu.upload(inputs_for(me.world, 1)[me.rank], me.gpu.producer);
}

ProcessGroup twin_of_world(const GpuRank& me) {
  std::vector<int> ranks(me.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  ProcessGroup twin = *ok(me.world.subgroup(ranks));
  warm_up(twin, me.gpu);
  return twin;
}

// Ranks may be threads, and a capture in global mode forbids much to every thread of the process.
std::unique_ptr<Graph> capture(const GpuRank& me, Stream stream, absl::FunctionRef<void()> body) {
  me.meet();
  auto graph = std::make_unique<Graph>(me.gpu, stream, body);
  me.meet();
  return graph;
}

bool open_gate_during(Gate& gate, absl::FunctionRef<void()> step) {
  // Sequentially consistent, and set first, so a step that the gate held up sees it.
  std::atomic<bool> opening = false;
  std::future<void> opened = std::async(std::launch::async, [&] {
    give_background_threads_time();
    opening = true;
    gate.open();
  });
  step();
  const bool waited = opening;
  opened.get();
  return waited;
}

void on_gpu_ranks(Body body, const GpuRanksOptions& options) {
  if (options.strands_calls) tolerate_stranded_calls();
  const std::string failures = std::getenv("RANK") != nullptr ? play_as_process(body, options)
                                                              : play_as_threads(body, options);
  INFO(failures);
  CHECK_NOTHROW(reset_simulator(cuda().device_count));
  REQUIRE(failures.empty());
}

}  // namespace funcol::test
