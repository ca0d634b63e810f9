// cuBLAS and cuBLASLt, loaded at run time.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <cublasLt.h>
#include <cublas_v2.h>

#include "funcol/process_group/device.h"
#include "funcol/process_group/enums.h"

// libcublas depends on libcublasLt, so one handle finds the symbols of both. Those that end in
// _internal are what the inline functions of cublasLt.h call.
#define FUNCOL_CUBLAS_CALLS(X)             \
  X(cublasCreate_v2)                       \
  X(cublasSetStream_v2)                    \
  X(cublasSetMathMode)                     \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatrixLayoutInit_internal)

namespace funcol::detail::gpu {

struct CublasApi {
  // cuBLAS's header overloads this function, so its type is spelled out.
  using Batched = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                     int, const void*, const void*, cudaDataType, int, long long,
                                     const void*, cudaDataType, int, long long, const void*, void*,
                                     cudaDataType, int, long long, int, cublasComputeType_t,
                                     cublasGemmAlgo_t);

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FUNCOL_DECLARE_CUBLAS_CALL(name) decltype(&::name) name = nullptr;
  FUNCOL_CUBLAS_CALLS(FUNCOL_DECLARE_CUBLAS_CALL)
#undef FUNCOL_DECLARE_CUBLAS_CALL
  Batched cublasGemmStridedBatchedEx = nullptr;
};

// Runs `body` in the device's context, with a handle that no other thread is using.
using CublasBody = absl::FunctionRef<absl::Status(const CublasApi& api, cublasHandle_t handle)>;
absl::Status with_cublas(Device device, CublasBody body);

absl::Status check_cublas(cublasStatus_t status, const char* call);
cudaDataType cuda_type_of(DType dtype);

}  // namespace funcol::detail::gpu
