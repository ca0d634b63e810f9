#include "bench/direct_nccl.h"
#include "common/gpu.h"

namespace funcol::tools::bench {

absl::StatusOr<std::unique_ptr<DirectNccl>> DirectNccl::connect(const ProcessGroup& /*world*/,
                                                                Site /*site*/) {
  return gpu::check_available();
}

}  // namespace funcol::tools::bench
