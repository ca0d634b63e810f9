#include "stopwatch.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "bench/require.h"

namespace funcol::tools::speed {
namespace {

// Ranks leave a barrier at different times, so they agree on a moment by the host's one clock.
void start_together(const ProcessGroup& world) {
  static const bool crowded = world.size() > static_cast<int>(std::thread::hardware_concurrency());
  require(world.barrier().wait());
  std::array<int64_t, 1> moment = {now_ns() + (crowded ? 10'000 * world.size() : 5'000)};
  require(world.all_reduce(as_buffer(moment), as_buffer(moment), ReduceOp::kMax).wait());
  while (now_ns() < moment[0]) {
    if (crowded) sched_yield();
  }
}

}  // namespace

std::vector<double> race(const ProcessGroup& world, absl::Span<const Contestant> contestants,
                         int64_t bytes) {
  constexpr int kTurns = 5;
  const int64_t rounds = std::clamp<int64_t>((int64_t{64} << 20) / world.size() / bytes, 2, 100);
  std::vector<std::vector<int64_t>> starts(contestants.size());
  std::vector<std::vector<int64_t>> ends(contestants.size());
  // The first turn, and the first round of each, only warm up.
  for (int turn = 0; turn <= kTurns; ++turn) {
    for (size_t which = 0; which < contestants.size(); ++which) {
      for (int64_t round = 0; round <= rounds; ++round) {
        contestants[which].prepare();
        start_together(world);
        const int64_t start = now_ns();
        contestants[which].run();
        const int64_t end = now_ns();
        require(world.barrier().wait());
        if (turn == 0 || round == 0) continue;
        starts[which].push_back(start);
        ends[which].push_back(end);
      }
    }
  }
  std::vector<double> medians;
  for (size_t which = 0; which < contestants.size(); ++which) {
    std::vector<int64_t>& first = starts[which];
    std::vector<int64_t>& times = ends[which];
    require(world.all_reduce(as_buffer(first), as_buffer(first), ReduceOp::kMin).wait());
    require(world.all_reduce(as_buffer(times), as_buffer(times), ReduceOp::kMax).wait());
    std::ranges::transform(times, first, times.begin(), std::minus());
    std::ranges::sort(times);
    const int64_t median = times[times.size() / 2];
    medians.push_back(static_cast<double>(median) / 1e3);
  }
  return medians;
}

int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void consume(const void* data, int64_t bytes) {
  const auto* first = static_cast<const volatile char*>(data);
  for (int64_t at = 0; at < bytes; at += 64) static_cast<void>(first[at]);
}

}  // namespace funcol::tools::speed
