// Stands in for cuda_graph.cc, direct_nccl.cc and kernels.cc in a build without NCCL.
#include "bench/cuda_graph.h"
#include "bench/direct_nccl.h"
#include "bench/modes.h"
#include "bench/sweep_row.h"
#include "runtime/device_queue.h"

namespace funcol::tools::bench {

absl::StatusOr<std::unique_ptr<DirectNccl>> DirectNccl::connect(const ProcessGroup& /*world*/,
                                                                DeviceStream /*device_stream*/) {
  return detail::count_devices().status();
}

absl::StatusOr<std::unique_ptr<CudaGraph>> CudaGraph::capture(
    DeviceStream /*device_stream*/, absl::FunctionRef<absl::Status()> /*work*/) {
  return detail::count_devices().status();
}

absl::StatusOr<Report> run_kernels(const Harness& /*harness*/, int64_t /*bytes*/) {
  return detail::count_devices().status();
}

absl::StatusOr<KernelTimes> measure_packing(const Harness& /*harness*/, int64_t /*bytes*/) {
  return detail::count_devices().status();
}

}  // namespace funcol::tools::bench
