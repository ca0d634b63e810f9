#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "bench/sweep_point.h"
#include "funcol/process_group/init.h"
#include "mpi_peer.h"
#include "speed_bench.h"

namespace funcol::tools::speed {
namespace {

template <class Function>
Function* find_function(void* library, const char* name) {
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(function);
}

std::vector<double> time_cell(decltype(&run_mpi) peer, const ProcessGroup& world,
                              const TimedCollective& timed, int64_t bytes) {
  bench::SweepPoint point = {timed.collective, world.size()};
  const int64_t share = std::max<int64_t>(bytes / 4 / world.size(), 1);
  point.count = point.has_parts() ? share : share * world.size();
  const int64_t count = point.input_count();
  std::vector<float> input(count);
  std::vector<float> output(point.output_count());
  Tensor owned = require(Tensor::empty({count}, DType::kFloat32));
  const Tensor borrowed = require(Tensor::from_blob(input.data(), {count}, DType::kFloat32));
  Tensor result;
  const bool in_place = point.collective == Collective::kBroadcast && world.rank() == 0;
  float* const peers_result = in_place ? input.data() : output.data();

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
    peer(point.collective, input.data(), peers_result, static_cast<int>(point.count));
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
  auto* const peer = find_function<decltype(run_mpi)>(library, "run_mpi");
  find_function<int(int*, char***)>(library, "MPI_Init")(nullptr, nullptr);
  const ProcessGroup world = require(init());
  for (const TimedCollective& timed : kTimedCollectives) {
    const std::string name(traits_of(timed.collective).bench_name);
    for (const int64_t bytes : sizes) {
      const std::vector<double> times = time_cell(peer, world, timed, bytes);
      if (world.rank() != 0) continue;
      std::printf("%s %ld %.3f %.3f %.3f\n", name.c_str(), bytes, times[0] * 1e6, times[1] * 1e6,
                  times[2] * 1e6);
    }
  }
  find_function<int()>(library, "MPI_Finalize")();
}

}  // namespace funcol::tools::speed
