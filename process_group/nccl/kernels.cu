#include "nccl/kernel_access.h"
#include "nccl/kernel_bodies.h"
#include "nccl/transpose_body.h"

using namespace funcol::detail::nccl;

namespace {

__device__ int64_t this_thread() { return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t{gridDim.x} * kBlockThreads; }

}  // namespace

// __grid_constant__ lets the bodies index the parameters where they lie, with no copy per thread.
extern "C" __global__ void funcol_copy(const __grid_constant__ CopyParameters copy) {
  GlobalMemory memory;
  copy_body(copy, this_thread(), all_threads(), memory);
}

extern "C" __global__ void funcol_transpose(const __grid_constant__ TransposeParameters transpose) {
  __shared__ alignas(kWidestAccess) unsigned char tile[kSharedBytes];
  Block block{{}, tile};
  transpose_body(transpose, blockIdx.x, gridDim.x, block);
}

extern "C" __global__ void funcol_convert(const __grid_constant__ ConvertParameters convert) {
  GlobalMemory memory;
  convert_body(convert, this_thread(), all_threads(), memory);
}

extern "C" __global__ void funcol_fold(const __grid_constant__ FoldParameters fold) {
  GlobalMemory memory;
  fold_body(fold, this_thread(), all_threads(), memory);
}
