// The CUDA driver, loaded at run time so that one build runs with or without a driver.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <cuda.h>

#include <string_view>

// cuda.h turns some of these names into their versioned forms, here and wherever they are used.
#define FUNCOL_CUDA_CALLS(X)           \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuCtxGetCurrent)                   \
  X(cuCtxSetCurrent)                   \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemsetD8Async)                   \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemcpyDtoDAsync)                 \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuStreamIsCapturing)               \
  X(cuStreamGetCaptureInfo)            \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuUserObjectCreate)                \
  X(cuUserObjectRelease)               \
  X(cuGraphRetainUserObject)           \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)                      \
  X(cuModuleLoadData)                  \
  X(cuModuleGetFunction)               \
  X(cuLaunchKernel)                    \
  /* For benchmarks and tests. */      \
  X(cuLaunchHostFunc)                  \
  X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture)                \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphLaunch)                     \
  X(cuGraphExecDestroy)                \
  X(cuGraphDestroy)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FUNCOL_DECLARE_CALL(name) decltype(&::name) name = nullptr;

namespace funcol::detail::nccl {

struct CudaApi {
  // Loads and initialises libcuda.so.1, or FUNCOL_CUDA_LIBRARY, once for the process. The error
  // says whether the driver or a GPU is what is missing.
  static absl::StatusOr<const CudaApi*> load();

  absl::Status check(CUresult result, std::string_view action) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : failure(result, action);
  }
  absl::Status failure(CUresult result, std::string_view action) const;

  FUNCOL_CUDA_CALLS(FUNCOL_DECLARE_CALL)
  int driver_version = 0;
  int device_count = 0;
};

}  // namespace funcol::detail::nccl
