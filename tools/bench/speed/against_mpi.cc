#include "against_mpi.h"

#include <algorithm>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "bench/require.h"
#include "funcol/collectives.h"
#include "stopwatch.h"

namespace funcol::tools::speed {
namespace {

constexpr std::pair<Collective, const char*> kCollectives[] = {
    {Collective::kAllReduce, "all_reduce"},         {Collective::kAllGather, "all_gather"},
    {Collective::kReduceScatter, "reduce_scatter"}, {Collective::kAllToAll, "all_to_all"},
    {Collective::kBroadcast, "broadcast"},          {Collective::kScatter, "scatter"}};

Future<Tensor> call(Collective collective, const Tensor& x, const ProcessGroup& world) {
  switch (collective) {
    case Collective::kAllReduce:
      return all_reduce(x, ReduceOp::kSum, world);
    case Collective::kAllGather:
      return all_gather_tensor(x, 0, world);
    case Collective::kReduceScatter:
      return reduce_scatter_tensor(x, ReduceOp::kSum, 0, world);
    case Collective::kAllToAll:
      return all_to_all_single(x, world);
    case Collective::kBroadcast:
      return broadcast(x, 0, world);
    case Collective::kScatter:
      break;
  }
  return scatter(x, 0, 0, world);
}

std::vector<double> time_cell(Peer& peer, const ProcessGroup& world, Collective collective,
                              int64_t bytes) {
  const int64_t share = std::max<int64_t>(bytes / 4 / world.size(), 1);
  const bool shrinks =
      collective == Collective::kReduceScatter || collective == Collective::kScatter;
  const int64_t count = collective == Collective::kAllGather ? share : share * world.size();
  std::vector<float> input(count);
  std::vector<float> output(shrinks ? share : share * world.size());
  Tensor owned = require(Tensor::empty({count}, DType::kFloat32));
  const Tensor borrowed = require(Tensor::from_blob(input.data(), {count}, DType::kFloat32));
  Tensor result;
  const float* peers_result = nullptr;

  // Whole numbers, so that the order of a sum does not matter.
  const auto write = [&](absl::Span<float> values) {
    for (int at = 0, rank = world.rank(); at < count; ++at) {
      values[at] = static_cast<float>((at + 7 * rank) % 1021);
    }
  };
  const auto write_input = [&] {
    result = {};
    write(absl::MakeSpan(input));
  };
  const auto through_funcol = [&](const Tensor& x) {
    return [&] {
      result = call(collective, x, world).wait().value();
      consume(result);
    };
  };
  const Contestant contestants[] = {
      {write_input,
       [&] {
         peers_result = peer.run(collective, input.data(), output.data(), static_cast<int>(share));
         consume(peers_result, std::ssize(output) * 4);
       }},
      {[&] {
         result = {};
         require(owned.write<float>(write));
       },
       through_funcol(owned)},
      {write_input, through_funcol(borrowed)}};

  std::vector<double> times = race(world, contestants, bytes);
  for (const Contestant& ours : absl::MakeSpan(contestants).subspan(1)) {
    ours.prepare();
    ours.run();
    if (require(result.values<float>()) != absl::MakeConstSpan(peers_result, output.size())) {
      throw std::runtime_error("funcol's result differs from MPI's");
    }
  }
  return times;
}

}  // namespace

void time_against(Peer& peer, const ProcessGroup& world, absl::Span<const int64_t> sizes) {
  for (const auto& [collective, name] : kCollectives) {
    for (const int64_t bytes : sizes) {
      const std::vector<double> times = time_cell(peer, world, collective, bytes);
      if (world.rank() != 0) continue;
      std::printf("%s %ld %.3f %.3f %.3f\n", name, bytes, times[0], times[1], times[2]);
    }
  }
}

}  // namespace funcol::tools::speed
