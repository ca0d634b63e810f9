// funcol's work on the host for a call on a GPU, measured on the stub driver and NCCL.
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <stdexcept>
#include <vector>

#include "funcol/process_group/init.h"
#include "markdown.h"
#include "speed_bench.h"
#include "stub_gpu.h"

namespace funcol::tools::speed {
namespace {

constexpr int kBatches = 15;

// In the order of the table's columns.
using GpuCosts = std::array<double, 4>;

const StubCounters& find_stub_counters() {
  const char* path = std::getenv("FUNCOL_CUDA_LIBRARY");
  void* library = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  void* counters = library != nullptr ? dlsym(library, "funcol_stub_counters") : nullptr;
  if (counters == nullptr) throw std::runtime_error("FUNCOL_CUDA_LIBRARY must name the stub GPU");
  return *static_cast<const StubCounters*>(counters);
}

GpuCosts costs_so_far(const StubCounters& counters) {
  const auto read = [](clockid_t clock) {
    timespec time = {};
    clock_gettime(clock, &time);
    return absl::ToDoubleMicroseconds(absl::DurationFromTimespec(time));
  };
  return {read(CLOCK_THREAD_CPUTIME_ID), read(CLOCK_PROCESS_CPUTIME_ID),
          static_cast<double>(counters.calls), read(CLOCK_MONOTONIC)};
}

// The median over the batches of each cost of one call.
GpuCosts steady_costs(const ProcessGroup& world, const Tensor& input,
                      const AllReduceOptions& options, int calls) {
  const StubCounters& counters = find_stub_counters();
  std::array<std::vector<double>, std::tuple_size_v<GpuCosts>> samples;
  for (int batch = 0; batch < kBatches; ++batch) {
    require(barrier(world).wait());
    const int64_t launched = counters.all_reduces;
    const GpuCosts before = costs_so_far(counters);
    for (int call = 1; call <= calls; ++call) {
      const Future<Tensor> sum = all_reduce(input, ReduceOp::kSum, world, options);
      require(sum.wait_on(options.stream));
      // So that the batch includes the work that other threads still have to do for it.
      if (call == calls) require(sum.wait());
    }
    const GpuCosts after = costs_so_far(counters);
    if (counters.all_reduces - launched != calls) {
      throw std::runtime_error("the calls did not each reach ncclAllReduce once");
    }
    for (size_t cost = 0; cost < samples.size(); ++cost) {
      samples[cost].push_back((after[cost] - before[cost]) / calls);
    }
  }
  GpuCosts medians = {};
  std::ranges::transform(samples, medians.begin(), bench::median);
  return medians;
}

}  // namespace

void print_gpu_costs(const std::string& label, int calls) {
  // Refuses a real driver before any work is sent to it.
  find_stub_counters();
  const char* local_rank = std::getenv("LOCAL_RANK");
  const Device gpu = Device::cuda(local_rank != nullptr ? std::stoi(local_rank) : 0);
  const ProcessGroup world = require(init({.device = gpu}));
  // The stub never looks behind a handle.
  int handle = 0;
  const Stream stream(&handle);
  const Tensor input =
      require(Tensor::empty({4096}, DType::kFloat32, {.device = gpu, .stream = stream}));
  const auto print_row = [&](const char* mode, const AllReduceOptions& options) {
    bench::Cells row = {label, mode};
    for (const double cost : steady_costs(world, input, options, calls)) {
      row.push_back(bench::decimal(cost));
    }
    if (world.rank() == 0) std::cout << markdown_row(row);
  };
  print_row("default", {.stream = stream});
  print_row("`same_stream`", {.stream = stream, .same_stream = true});
}

}  // namespace funcol::tools::speed
