// Stands in for direct_nccl.cc and kernels.cc in a build without the NCCL backend.
#include "bench/direct_nccl.h"
#include "bench/modes.h"
#include "bench/sweep_row.h"
#include "common/gpu.h"

namespace funcol::tools::bench {

absl::StatusOr<std::unique_ptr<DirectNccl>> DirectNccl::connect(const ProcessGroup& /*world*/,
                                                                DeviceStream /*device_stream*/) {
  return gpu::check_available();
}

absl::StatusOr<Report> run_kernels(const Harness& /*harness*/, int64_t /*bytes*/) {
  return gpu::check_available();
}

absl::StatusOr<KernelTimes> measure_packing(const Harness& /*harness*/, int64_t /*bytes*/) {
  return gpu::check_available();
}

}  // namespace funcol::tools::bench
