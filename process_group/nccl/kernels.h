#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "kernels/view.h"
#include "nccl/cuda_api.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

// Launches our kernels, in the context that is current.
class Kernels {
 public:
  static absl::StatusOr<std::unique_ptr<Kernels>> load(const CudaApi& cuda);
  explicit Kernels(const CudaApi& cuda) : cuda_(cuda) {}

  // The views have the same length, and the source may convert.
  absl::Status copy(const View& source, const View& target, CUstream stream) const;
  absl::Status fold(FoldParameters parameters, CUstream stream) const;

 private:
  absl::Status launch(CUfunction kernel, void* parameters, int64_t blocks, CUstream stream) const;

  const CudaApi& cuda_;
  CUfunction copy_ = nullptr;
  CUfunction transpose_ = nullptr;
  CUfunction convert_ = nullptr;
  CUfunction fold_ = nullptr;
};

}  // namespace funcol::detail::nccl
