// The benchmarks behind docs/performance.md, and the method that they share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "bench/harness.h"
#include "bench/require.h"
#include "funcol/collectives.h"
#include "workload/collective.h"

namespace funcol::tools::speed {

// Prints a line for each collective and size: its name, the bytes, and the microseconds of the MPI
// peer in `peer_library`, of funcol's own tensors and of borrowed memory. Throws if the results
// differ.
void time_against(const char* peer_library, absl::Span<const int64_t> sizes);

// Prints the figures that compare funcol with itself: dtypes, dims, coalescing, overlap, memory and
// the cost of waiting.
void print_own_ratios();

// The calls are made here and not through workload/call.h, whose handling of options would count
// against funcol in a call of 200 ns.
struct TimedCollective {
  Collective collective;
  Future<Tensor> (*call)(const Tensor& x, const ProcessGroup& world);
};

inline constexpr TimedCollective kTimedCollectives[] = {
    {Collective::kAllReduce,
     [](auto& x, auto& world) { return all_reduce(x, ReduceOp::kSum, world); }},
    {Collective::kAllGather, [](auto& x, auto& world) { return all_gather_tensor(x, 0, world); }},
    {Collective::kReduceScatter,
     [](auto& x, auto& world) { return reduce_scatter_tensor(x, ReduceOp::kSum, 0, world); }},
    {Collective::kAllToAllSingle, [](auto& x, auto& world) { return all_to_all_single(x, world); }},
    {Collective::kBroadcast, [](auto& x, auto& world) { return broadcast(x, 0, world); }},
    {Collective::kScatter, [](auto& x, auto& world) { return scatter(x, 0, 0, world); }}};

// `prepare` and `call` report an error by throwing.
template <class Prepare, class Call>
bench::Candidate candidate(const Prepare& prepare, const Call& call) {
  return {.prepare = prepare, .call = [call] {
            call();
            return absl::OkStatus();
          }};
}

// The median seconds of each candidate, from the first rank's start to the last rank's finish.
// `bytes` sets the number of samples.
inline std::vector<double> race(const ProcessGroup& world,
                                absl::Span<const bench::Candidate> candidates, int64_t bytes) {
  const int samples = std::clamp<int64_t>((int64_t{64} << 20) / world.size() / bytes, 2, 100);
  const bench::Harness harness = {.world = &world, .repeats = {.warmups = 1, .iterations = 5}};
  return require(harness.medians(
      candidates,
      {.start = bench::Sampling::Start::kTogether, .discarded = 1, .samples = samples}));
}

// Loads from each cache line, as a program that uses a result must.
inline void consume(const void* data, int64_t bytes) {
  const auto* first = static_cast<const volatile char*>(data);
  for (int64_t at = 0; at < bytes; at += 64) static_cast<void>(first[at]);
}

inline void consume(const Tensor& tensor) {
  if (!tensor.is_meta()) consume(tensor.data(), tensor.nbytes());
}

}  // namespace funcol::tools::speed
