#include <algorithm>

#include "base/arithmetic.h"
#include "gpu/gpu.h"
#include "nccl/exported.h"
#include "nccl/kernel_parameters.h"

// pass_kernels.cu, compiled for each architecture.
extern "C" const unsigned long long funcol_pass_image[];

namespace funcol::detail::gpu {

absl::Status launch(std::string_view kernel, const void* pass, int64_t elements, Device device,
                    Stream stream) {
  // Enough to fill any GPU. Each warp of a search ends with an atomic, so more would be slower.
  constexpr int64_t kMostBlocks = 4096;
  constexpr int64_t kElementsForBlock = 16 * nccl::kBlockThreads;
  const int64_t blocks =
      std::clamp<int64_t>(divide_up(elements, kElementsForBlock), 1, kMostBlocks);
  return nccl::launch_kernel({funcol_pass_image, kernel, pass, blocks}, device, stream);
}

}  // namespace funcol::detail::gpu
