// Runs one rank body on the simulator and on real GPUs. Bodies suit any world of two or more.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string_view>

#include "gpu.h"

namespace funcol::test {

// Time for funcol's own threads to do what they should not, before a test checks that they did not.
void give_background_threads_time();

struct GpuRank {
  // Waits for all ranks, apart from `world`: it takes no place in its order and outlives it.
  void meet(SourceLocation where = SourceLocation::current()) const;
  // Runs `step` on rank 0, and only then on the others.
  void rank_zero_first(absl::FunctionRef<void()> step) const;

  const ProcessGroup& world;
  const Gpu& gpu;
  int rank;
  int size;
  const ProcessGroup& side_channel;
};

// Warms up the world, and uploads inputs_for(world, 1)[rank] on the producer stream.
Tensor warm_input(const GpuRank& me);
// The world's ranks on a communicator of their own, which has been used.
ProcessGroup twin_of_world(const GpuRank& me);
// Runs `step`, while another thread opens `gate` after a pause. True if `step` lasted until then.
bool open_gate_during(Gate& gate, absl::FunctionRef<void()> step);
// Every rank captures its `body` at the same time.
std::unique_ptr<Graph> capture(const GpuRank& me, Stream stream, absl::FunctionRef<void()> body);

struct GpuRanksOptions {
  std::string_view backend = "nccl";
  std::shared_ptr<Allocator> allocator = {};
  // The test leaves NCCL calls unmatched on purpose, which the simulator would otherwise report.
  bool strands_calls = false;
};

// Under a launcher this process is one rank. Otherwise there is a thread for each device, of which
// there must be two or more. On the simulator, every communicator must be gone afterwards.
void on_gpu_ranks(absl::FunctionRef<void(const GpuRank& me)> body,
                  const GpuRanksOptions& options = {});

}  // namespace funcol::test
