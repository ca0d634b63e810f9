#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "funcol/process_group/init.h"
#include "mpi_peer.h"
#include "speed_bench.h"

namespace funcol::tools::speed {
namespace {

std::vector<double> time_cell(Peer& peer, const ProcessGroup& world, const TimedCollective& timed,
                              int64_t bytes) {
  const Collective collective = timed.collective;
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
      result = timed.call(x, world).wait().value();
      consume(result);
    };
  };
  const auto through_mpi = [&] {
    peers_result = peer.run(collective, input.data(), output.data(), static_cast<int>(share));
    consume(peers_result, std::ssize(output) * 4);
  };
  const auto write_owned = [&] {
    result = {};
    require(owned.write<float>(write));
  };
  const bench::Candidate candidates[] = {candidate(write_input, through_mpi),
                                         candidate(write_owned, through_funcol(owned)),
                                         candidate(write_input, through_funcol(borrowed))};

  std::vector<double> times = race(world, candidates, bytes);
  for (const bench::Candidate& ours : absl::MakeSpan(candidates).subspan(1)) {
    ours.prepare();
    require(ours.call());
    if (require(result.values<float>()) != absl::MakeConstSpan(peers_result, output.size())) {
      throw std::runtime_error("funcol's result differs from MPI's");
    }
  }
  return times;
}

}  // namespace

void time_against(const char* peer_library, absl::Span<const int64_t> sizes) {
  void* library = dlopen(peer_library, RTLD_NOW | RTLD_GLOBAL);
  void* maker = library != nullptr ? dlsym(library, "make_peer") : nullptr;
  if (maker == nullptr) throw std::runtime_error(dlerror());
  const std::unique_ptr<Peer> peer(reinterpret_cast<decltype(&make_peer)>(maker)());
  const ProcessGroup world = require(init());
  for (const TimedCollective& timed : kTimedCollectives) {
    const std::string name(traits_of(timed.collective).bench_name);
    for (const int64_t bytes : sizes) {
      const std::vector<double> times = time_cell(*peer, world, timed, bytes);
      if (world.rank() != 0) continue;
      std::printf("%s %ld %.3f %.3f %.3f\n", name.c_str(), bytes, times[0] * 1e6, times[1] * 1e6,
                  times[2] * 1e6);
    }
  }
}

}  // namespace funcol::tools::speed
