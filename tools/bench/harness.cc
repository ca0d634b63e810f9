#include "bench/harness.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>
#include <thread>

#include "base/cgroup.h"
#include "base/status.h"
#include "bench/cuda_graph.h"
#include "funcol/process_group/allocator.h"

namespace funcol::tools::bench {
namespace {

// Readings of now_ns().
struct BatchTimes {
  int64_t start = 0;
  int64_t launched = 0;
  int64_t end = 0;
};

template <class Hook, class... Arguments>
absl::Status run_if_set(const Hook& hook, Arguments... arguments) {
  return hook ? hook(arguments...) : absl::OkStatus();
}

absl::Status meet(const ProcessGroup* world) {
  return world != nullptr ? world->barrier().wait() : absl::OkStatus();
}

template <class Values>
absl::Status combine(const ProcessGroup* world, Values& values, ReduceOp op) {
  if (world == nullptr) return absl::OkStatus();
  return world->all_reduce(as_buffer(values), as_buffer(values), op).wait();
}

// Makes the calls one after another, and then waits once.
absl::StatusOr<BatchTimes> time_batch(const Candidate& candidate, DeviceStream device_stream,
                                      int calls) {
  BatchTimes times = {.start = now_ns()};
  for (int call = 0; call < calls; ++call) FUNCOL_RETURN_IF_ERROR(candidate.call());
  // One reading on the host, where a second would be a tenth of a small collective's time.
  times.end = times.launched = now_ns();
  if (!device_stream.device.is_cpu()) {
    FUNCOL_RETURN_IF_ERROR(run_if_set(candidate.drain));
    FUNCOL_RETURN_IF_ERROR(synchronize(device_stream));
    times.end = now_ns();
  }
  FUNCOL_RETURN_IF_ERROR(run_if_set(candidate.status));
  return times;
}

// Waits for each call before it makes the next.
absl::StatusOr<BatchTimes> time_blocking(const Harness& harness, const Candidate& candidate,
                                         int calls) {
  using enum Batching::Blocking;
  const Batching::Blocking blocking = harness.batching.blocking;
  BatchTimes times = {.start = now_ns()};
  for (int call = 0; call < calls; ++call) {
    FUNCOL_RETURN_IF_ERROR(candidate.call());
    FUNCOL_RETURN_IF_ERROR(synchronize(harness.device_stream));
    if (blocking == kNoBarrier) continue;
    const int64_t finished = now_ns();
    FUNCOL_RETURN_IF_ERROR(meet(harness.world));
    if (blocking == kUntimedBarrier) times.start += now_ns() - finished;
  }
  times.end = times.launched = now_ns();
  FUNCOL_RETURN_IF_ERROR(run_if_set(candidate.status));
  return times;
}

bool uses_graphs(const Harness& harness) {
  return harness.batching.graph_launches > 0 && !harness.device_stream.device.is_cpu();
}

// Captures the calls, and times only the launches of their graph.
absl::StatusOr<BatchTimes> time_graph(const Harness& harness, const Candidate& candidate, int calls,
                                      int launches) {
  const auto make_calls = [&]() -> absl::Status {
    for (int call = 0; call < calls; ++call) FUNCOL_RETURN_IF_ERROR(candidate.call());
    return absl::OkStatus();
  };
  FUNCOL_RETURN_IF_ERROR(synchronize(harness.device_stream));
  FUNCOL_ASSIGN_OR_RETURN(const std::unique_ptr<CudaGraph> graph,
                          CudaGraph::capture(harness.device_stream, make_calls));
  FUNCOL_RETURN_IF_ERROR(meet(harness.world));
  return time_batch({.call = [&] { return graph->launch(); },
                     .drain = [&] { return graph->drain(*harness.world); },
                     .status = candidate.status},
                    harness.device_stream, launches);
}

// The timed part of Harness::mean.
absl::StatusOr<BatchTimes> time_iterations(const Harness& harness, const Candidate& candidate) {
  const int calls = harness.repeats.iterations;
  const int launches = std::max(harness.batching.graph_launches, 1);
  if (uses_graphs(harness)) return time_graph(harness, candidate, calls, launches);
  FUNCOL_RETURN_IF_ERROR(meet(harness.world));
  if (harness.batching.blocking != Batching::Blocking::kNone) {
    return time_blocking(harness, candidate, calls * launches);
  }
  return time_batch(candidate, harness.device_stream, calls * launches);
}

// Gives the seconds for one collective.
absl::StatusOr<Measurement> average_over_ranks(const Harness& harness, const BatchTimes& times) {
  using enum Batching::Average;
  const Batching& batching = harness.batching;
  const ProcessGroup* const world = harness.world;
  std::array<int64_t, 2> totals = {times.end - times.start, times.launched - times.start};
  if (batching.average == kRankZero && world != nullptr && world->rank() != 0) totals = {};
  ReduceOp op = ReduceOp::kSum;
  if (batching.average == kMin) op = ReduceOp::kMin;
  if (batching.average == kMax) op = ReduceOp::kMax;
  FUNCOL_RETURN_IF_ERROR(combine(world, totals, op));
  const int ranks = batching.average == kMean && world != nullptr ? world->size() : 1;
  const double scale = 1e-9 / harness.repeats.iterations / batching.aggregated /
                       std::max(batching.graph_launches, 1) / ranks;
  return Measurement{scale * totals[0], scale * totals[1]};
}

absl::Status await_start(const ProcessGroup* world, Sampling::Start start) {
  if (start == Sampling::Start::kAtOnce) return absl::OkStatus();
  FUNCOL_RETURN_IF_ERROR(meet(world));
  if (start == Sampling::Start::kAfterBarrier || world == nullptr) return absl::OkStatus();
  // Ranks leave a barrier at different times, so they agree on a moment shortly after it.
  static const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const bool oversubscribed = world->size() > cores;
  std::array<int64_t, 1> moment = {now_ns() + (oversubscribed ? 10'000 * world->size() : 5'000)};
  FUNCOL_RETURN_IF_ERROR(combine(world, moment, ReduceOp::kMax));
  while (now_ns() < moment[0]) {
    if (oversubscribed) sched_yield();
  }
  return absl::OkStatus();
}

absl::StatusOr<BatchTimes> take_sample(const Harness& harness, const Candidate& candidate,
                                       Sampling::Start start, int calls) {
  FUNCOL_RETURN_IF_ERROR(await_start(harness.world, start));
  FUNCOL_ASSIGN_OR_RETURN(const BatchTimes times,
                          time_batch(candidate, harness.device_stream, calls));
  // So that no rank's next work takes a core from a rank that is still being timed.
  FUNCOL_RETURN_IF_ERROR(meet(harness.world));
  return times;
}

absl::StatusOr<double> median_over_ranks(const ProcessGroup* world, const Sampling& sampling,
                                         const std::vector<BatchTimes>& samples) {
  std::vector<int64_t> starts;
  std::vector<int64_t> ends;
  for (const BatchTimes& times : samples) {
    const int64_t origin = sampling.start == Sampling::Start::kTogether ? 0 : times.start;
    starts.push_back(times.start - origin);
    ends.push_back(times.end - origin);
  }
  FUNCOL_RETURN_IF_ERROR(combine(world, starts, ReduceOp::kMin));
  FUNCOL_RETURN_IF_ERROR(combine(world, ends, ReduceOp::kMax));
  std::vector<double> nanoseconds(samples.size());
  std::ranges::transform(ends, starts, nanoseconds.begin(), std::minus());
  return 1e-9 * median(std::move(nanoseconds)) / sampling.calls_per_sample;
}

}  // namespace

absl::StatusOr<Measurement> Harness::mean(const Candidate& candidate) const {
  FUNCOL_RETURN_IF_ERROR(run_if_set(candidate.fill, /*round=*/0));
  if (batching.connects_first) {
    FUNCOL_RETURN_IF_ERROR(time_batch(candidate, device_stream, 1).status());
  }
  // Calls in flight each hold memory and events, so on a GPU only a whole batch fills the caches.
  const int warmup_calls = device_stream.device.is_cpu() ? 1 : repeats.iterations;
  for (int warmup = 0; warmup < repeats.warmups; ++warmup) {
    FUNCOL_RETURN_IF_ERROR(time_batch(candidate, device_stream, warmup_calls).status());
  }
  FUNCOL_ASSIGN_OR_RETURN(const BatchTimes times, time_iterations(*this, candidate));
  // So that no rank's next work takes a core from a rank that is still being timed.
  FUNCOL_RETURN_IF_ERROR(meet(world));
  FUNCOL_ASSIGN_OR_RETURN(Measurement measurement, average_over_ranks(*this, times));
  FUNCOL_ASSIGN_OR_RETURN(measurement.wrong, check(candidate));
  return measurement;
}

absl::StatusOr<std::vector<double>> Harness::medians(absl::Span<const Candidate> candidates,
                                                     const Sampling& sampling) const {
  for (const Candidate& each : candidates) FUNCOL_RETURN_IF_ERROR(run_if_set(each.fill, 0));
  std::vector<std::vector<BatchTimes>> samples(candidates.size());
  for (int64_t turn = -repeats.warmups; turn < repeats.iterations; ++turn) {
    for (size_t place = 0; place < candidates.size(); ++place) {
      const size_t which = (turn + repeats.warmups + place) % candidates.size();
      for (int sample = -sampling.discarded; sample < sampling.samples; ++sample) {
        if (candidates[which].prepare) candidates[which].prepare();
        FUNCOL_ASSIGN_OR_RETURN(
            const BatchTimes times,
            take_sample(*this, candidates[which], sampling.start, sampling.calls_per_sample));
        if (turn >= 0 && sample >= 0) samples[which].push_back(times);
      }
    }
  }
  std::vector<double> seconds;
  for (const std::vector<BatchTimes>& each : samples) {
    FUNCOL_ASSIGN_OR_RETURN(seconds.emplace_back(), median_over_ranks(world, sampling, each));
  }
  return seconds;
}

absl::StatusOr<WrongCount> Harness::check(const Candidate& candidate) const {
  if (repeats.checks == 0) return WrongCount();
  const bool damages = repeats.corrupt && (world == nullptr || world->rank() == corrupted_rank);
  int64_t own = 0;
  for (int round = 1; round <= repeats.checks; ++round) {
    FUNCOL_RETURN_IF_ERROR(run_once(candidate, round));
    if (!candidate.result) continue;
    FUNCOL_ASSIGN_OR_RETURN(Bytes result, candidate.result());
    if (damages && !result.empty()) result.back() ^= std::byte{0x40};
    own += candidate.count_wrong(result, round);
  }
  std::array<int64_t, 1> total = {own};
  FUNCOL_RETURN_IF_ERROR(combine(world, total, ReduceOp::kSum));
  // The sum comes from the very code being checked, so it must not hide this rank's own count.
  return WrongCount(std::max(own, total[0]));
}

absl::StatusOr<WrongCount> Harness::check(absl::Span<const Candidate> candidates) const {
  WrongCount total;
  for (const Candidate& candidate : candidates) {
    if (candidate.prepare) candidate.prepare();
    FUNCOL_ASSIGN_OR_RETURN(const WrongCount wrong, check(candidate));
    if (wrong) total = total.value_or(0) + *wrong;
  }
  return total;
}

// A heap that starts with an empty cache and gives nothing back still has every block that it has
// handed out, in use or cached. So the heap's final size bounds even the briefest peak.
absl::StatusOr<MemoryUse> Harness::memory(
    absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>()> work) const {
  const bool reads_heap = !threads || world->rank() == 0;
  FUNCOL_RETURN_IF_ERROR(meet(world));
  const HostMemoryStats before = host_memory_stats();
  if (reads_heap) {
    set_host_cache_limit(0);
    set_host_cache_limit(std::numeric_limits<int64_t>::max());
  }
  absl::Status status = meet(world);
  const absl::StatusOr<std::vector<Tensor>> kept = status.ok() ? work() : status;
  status = kept.ok() ? meet(world) : kept.status();
  const HostMemoryStats after = host_memory_stats();
  std::array<int64_t, 2> totals = {};
  if (reads_heap) {
    const int64_t held = after.bytes_in_use - before.bytes_in_use;
    totals = {held + after.bytes_cached, held};
    set_host_cache_limit(before.cache_limit);
  }
  FUNCOL_RETURN_IF_ERROR(status);
  FUNCOL_RETURN_IF_ERROR(combine(world, totals, ReduceOp::kSum));
  return MemoryUse{totals[0], totals[1]};
}

absl::Status Harness::run_once(const Candidate& candidate, int round) const {
  FUNCOL_RETURN_IF_ERROR(run_if_set(candidate.fill, round));
  if (uses_graphs(*this)) return time_graph(*this, candidate, /*calls=*/1, /*launches=*/1).status();
  return time_batch(candidate, device_stream, 1).status();
}

absl::Status check_memory(int64_t buffers, int64_t bytes) {
  const int64_t host = static_cast<int64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const int64_t memory = std::min<int64_t>(host, detail::cgroup_memory().limit.value_or(host));
  if (bytes <= memory / buffers) return absl::OkStatus();
  return detail::invalid(buffers, " buffers of ", bytes, " bytes do not fit in this ",
                         memory < host ? "cgroup's " : "host's ", memory, " bytes of memory");
}

int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace funcol::tools::bench
