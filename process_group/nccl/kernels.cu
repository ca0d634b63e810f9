#include "nccl/kernel_bodies.h"

namespace {

struct GlobalMemory {
  template <class T>
  __host__ __device__ T load(uint64_t address) const {
    return *reinterpret_cast<const T*>(address);
  }
  template <class T>
  __host__ __device__ void store(uint64_t address, T value) const {
    *reinterpret_cast<T*>(address) = value;
  }
};

__device__ int64_t this_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ int64_t all_threads() { return int64_t{gridDim.x} * blockDim.x; }

}  // namespace

// __grid_constant__ lets the bodies index the parameters where they lie, with no copy per thread.
extern "C" __global__ void funcol_copy(
    const __grid_constant__ funcol::detail::nccl::CopyParameters copy) {
  GlobalMemory memory;
  copy_body(copy, this_thread(), all_threads(), memory);
}

extern "C" __global__ void funcol_convert(
    const __grid_constant__ funcol::detail::nccl::ConvertParameters convert) {
  GlobalMemory memory;
  convert_body(convert, this_thread(), all_threads(), memory);
}

extern "C" __global__ void funcol_fold(
    const __grid_constant__ funcol::detail::nccl::FoldParameters fold) {
  GlobalMemory memory;
  fold_body(fold, this_thread(), all_threads(), memory);
}
