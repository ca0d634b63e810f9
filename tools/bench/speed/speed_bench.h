// The benchmarks behind docs/performance.md. Each reports an error by throwing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/require.h"
#include "funcol/collectives.h"
#include "workload/collective.h"

namespace funcol::tools::speed {

struct JobShape {
  int ranks;
  // Whether the commands make the ranks talk over loopback, which is then checked.
  bool over_tcp;
};

struct NamedCommand {
  std::string name;
  std::vector<std::string> command;
};

// Prints the tables that compare funcol with its peers, and writes Comparison::times to
// `times_file`. Each command starts a job of workers: funcol's on its own tensors, funcol's on
// borrowed memory, and then each peer's. A peer that fails is reported and left out.
void compare(const JobShape& shape, absl::Span<const int64_t> sizes,
             absl::Span<const NamedCommand> commands, const std::string& times_file);

void run_funcol_worker(bool borrows, const char* mailbox);

// Prints the tables that compare funcol with itself: dtypes, dims, coalescing, overlap, memory and
// the cost of waiting. A `brief` run has tiny sizes, and only shows that the code works.
void print_own_ratios(bool brief);

// Prints a table's row, which starts with `label`, for each way of making a call on a GPU. `calls`
// is the length of a batch.
void print_gpu_costs(const std::string& label, int calls);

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

}  // namespace funcol::tools::speed
