// For code that both the host's compiler and CUDA's compile.
#pragma once

#if defined(__CUDACC__)
// Always inlined, since a real call would move a kernel's parameters and arrays to slow memory.
#define FUNCOL_ANY_DEVICE __host__ __device__ __forceinline__
#else
#define FUNCOL_ANY_DEVICE inline
#endif

// FUNCOL_UNROLL goes before a loop. A GPU keeps an array in registers only if every index into the
// array is a constant.
#if defined(__CUDA_ARCH__)
#define FUNCOL_PRAGMA(words) _Pragma(#words)
#define FUNCOL_UNROLL(times) FUNCOL_PRAGMA(unroll times)
#else
#define FUNCOL_UNROLL(times)
#endif
