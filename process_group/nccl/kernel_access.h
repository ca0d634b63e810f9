// How the kernel bodies reach memory on a real GPU. Only CUDA's compiler reads this file.
#pragma once

#include <cstdint>

#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

struct GlobalMemory {
  template <class T>
  __device__ T load(uint64_t address) const {
    return *static_cast<const T*>(__cvta_global_to_generic(address));
  }
  template <class T>
  __device__ void store(uint64_t address, T value) const {
    *static_cast<T*>(__cvta_global_to_generic(address)) = value;
  }
  // Raises the word at `address` to `value`. All threads of a warp call together. The atomic is
  // relaxed: only a later kernel reads the word.
  __device__ void store_max(uint64_t address, int32_t value) const {
    for (int lanes = kWarpThreads / 2; lanes > 0; lanes /= 2) {
      value = max(value, __shfl_xor_sync(~0U, value, lanes));
    }
    if (threadIdx.x % kWarpThreads != 0) return;
    atomicMax(static_cast<int32_t*>(__cvta_global_to_generic(address)), value);
  }
};

struct Block : GlobalMemory {
  template <class Step>
  __device__ void in_each_thread(Step step) const {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
  template <class T>
  __device__ T load_shared(int offset) const {
    return *reinterpret_cast<const T*>(tile + offset);
  }
  template <class T>
  __device__ void store_shared(int offset, T value) const {
    *reinterpret_cast<T*>(tile + offset) = value;
  }

  unsigned char* tile;
};

}  // namespace funcol::detail::nccl
