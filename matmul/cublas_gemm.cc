#include <cublas_v2.h>

#include <map>
#include <mutex>

#include "base/fork.h"
#include "base/status.h"
#include "gemm.h"
#include "nccl/exported.h"
#include "nccl/library.h"

namespace funcol::detail {
namespace {

// cuBLAS's header overloads cublasGemmEx, so the type is spelled out.
using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*, cudaDataType, int,
                                  cublasComputeType_t, cublasGemmAlgo_t);

cudaDataType cuda_type_of(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

absl::Status check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          text(call, " failed with cuBLAS status ", status)};
}

class Cublas {
 public:
  Cublas() {
    library_.require(create_, "cublasCreate_v2");
    library_.require(set_stream_, "cublasSetStream_v2");
    library_.require(set_math_mode_, "cublasSetMathMode");
    library_.require(gemm_, "cublasGemmEx");
  }

  // The GPU's context is current.
  absl::Status run(const Gemm& gemm, Device gpu, Stream stream) {
    if (!library_.error().empty()) {
      return absl::FailedPreconditionError(text("no cuBLAS was found (", library_.error(), ")"));
    }
    // A handle has one stream at a time.
    const std::lock_guard lock(mutex_);
    FUNCOL_ASSIGN_OR_RETURN(cublasHandle_t handle, handle_for(gpu));
    FUNCOL_RETURN_IF_ERROR(check_cublas(
        set_stream_(handle, static_cast<cudaStream_t>(stream.native())), "cublasSetStream"));

    const bool wide = gemm.dtype == DType::kFloat64;
    constexpr float kFloats[] = {0, 1};
    constexpr double kDoubles[] = {0, 1};
    const auto scalar = [&](bool one) -> const void* {
      return wide ? static_cast<const void*>(&kDoubles[one ? 1 : 0]) : &kFloats[one ? 1 : 0];
    };
    const auto operation = [](const Gemm::Matrix& matrix) {
      return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    const cudaDataType type = cuda_type_of(gemm.dtype);
    // cuBLAS stores columns, so we ask for the transposed product.
    return check_cublas(
        gemm_(handle, operation(gemm.right), operation(gemm.left), gemm.n, gemm.m, gemm.k,
              scalar(true), gemm.right.data, type, gemm.right.stride, gemm.left.data, type,
              gemm.left.stride, scalar(gemm.adds), gemm.out, type, gemm.n,
              wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  }

 private:
  absl::StatusOr<cublasHandle_t> handle_for(Device gpu) {
    if (const auto known = handles_.find(gpu.index()); known != handles_.end())
      return known->second;
    cublasHandle_t handle = nullptr;
    FUNCOL_RETURN_IF_ERROR(check_cublas(create_(&handle), "cublasCreate"));
    nccl::watch_for_exit();
    FUNCOL_RETURN_IF_ERROR(
        check_cublas(set_math_mode_(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                     "cublasSetMathMode"));
    return handles_[gpu.index()] = handle;
  }

  nccl::Library library_{"FUNCOL_CUBLAS_LIBRARY", text("libcublas.so.", CUBLAS_VER_MAJOR)};
  decltype(&cublasCreate_v2) create_ = nullptr;
  decltype(&cublasSetStream_v2) set_stream_ = nullptr;
  decltype(&cublasSetMathMode) set_math_mode_ = nullptr;
  GemmEx gemm_ = nullptr;
  std::mutex mutex_;
  std::map<int, cublasHandle_t> handles_;
};

}  // namespace

absl::Status run_on_gpu(const Gemm& gemm, Device gpu, Stream stream) {
  return nccl::run_in_context(gpu, stream, [&](bool capturing) {
    // The graph would outlive the tensors' memory.
    if (capturing) return invalid("a product cannot be captured in a CUDA graph");
    return process_local<Cublas>().run(gemm, gpu, stream);
  });
}

}  // namespace funcol::detail
