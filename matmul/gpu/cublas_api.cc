#include "gpu/cublas_api.h"

#include <map>
#include <mutex>

#include "base/fork.h"
#include "base/status.h"
#include "nccl/exported.h"
#include "nccl/library.h"

#define FUNCOL_FIND_CUBLAS_CALL(name) library.require(api.name, #name);

namespace funcol::detail::gpu {
namespace {

struct Cublas {
  // A call may block in the driver, so each device has its own lock.
  struct OnDevice {
    std::mutex mutex;
    cublasHandle_t handle = nullptr;
  };

  Cublas() {
    FUNCOL_CUBLAS_CALLS(FUNCOL_FIND_CUBLAS_CALL)
    library.require(api.cublasGemmStridedBatchedEx, "cublasGemmStridedBatchedEx");
  }

  OnDevice& on(Device device) {
    const std::lock_guard lock(mutex);
    return devices[device.index()];
  }

  absl::StatusOr<cublasHandle_t> make_handle() const {
    cublasHandle_t handle = nullptr;
    FUNCOL_RETURN_IF_ERROR(check_cublas(api.cublasCreate_v2(&handle), "cublasCreate"));
    nccl::watch_for_exit();
    FUNCOL_RETURN_IF_ERROR(check_cublas(
        api.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode"));
    return handle;
  }

  nccl::Library library{"FUNCOL_CUBLAS_LIBRARY", text("libcublas.so.", CUBLAS_VER_MAJOR)};
  CublasApi api;
  std::mutex mutex;
  std::map<int, OnDevice> devices;
};

}  // namespace

absl::Status with_cublas(Device device, CublasBody body) {
  return nccl::run_in_context(device, [&] {
    auto& cublas = process_local<Cublas>();
    if (!cublas.library.error().empty()) {
      return absl::FailedPreconditionError(
          text("no cuBLAS was found (", cublas.library.error(), ")"));
    }
    Cublas::OnDevice& own = cublas.on(device);
    const std::lock_guard lock(own.mutex);
    if (own.handle == nullptr) {
      FUNCOL_ASSIGN_OR_RETURN(own.handle, cublas.make_handle());
    }
    return body(cublas.api, own.handle);
  });
}

absl::Status check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          text(call, " failed with cuBLAS status ", status)};
}

cudaDataType cuda_type_of(DType dtype) {
  if (dtype == DType::kFloat8E4M3) return CUDA_R_8F_E4M3;
  if (dtype == DType::kFloat8E5M2) return CUDA_R_8F_E5M2;
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

}  // namespace funcol::detail::gpu
