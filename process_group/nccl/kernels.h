#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>

#include "kernels/view.h"
#include "nccl/cuda_api.h"
#include "nccl/exported.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

// Chooses our kernels and their parameters, and launches them in the context that is current.
class Kernels {
 public:
  explicit Kernels(const CudaApi& cuda) : cuda_(cuda) {}

  // Must succeed before any launch.
  absl::Status load();
  // The views have the same length, and the source may convert.
  absl::Status copy(const View& source, const View& target, CUstream stream) const;
  absl::Status fold(FoldParameters parameters, CUstream stream) const;
  // Loads the call's image at its first use.
  absl::Status launch(const KernelCall& call, CUstream stream) const;

 private:
  absl::StatusOr<CUfunction> find(const void* image, std::string_view name) const;
  absl::Status convert(const View& source, const View& target, CUstream stream) const;
  // Converts `count` contiguous elements.
  absl::Status convert_flat(const Conversion& conversion, uint64_t from, uint64_t to, int64_t count,
                            CUstream stream) const;
  absl::Status launch(CUfunction kernel, const void* parameters, int64_t blocks,
                      CUstream stream) const;

  const CudaApi& cuda_;
  CUfunction copy_ = nullptr;
  CUfunction transpose_ = nullptr;
  CUfunction convert_ = nullptr;
  CUfunction fold_ = nullptr;

  // Guards what `find` has loaded.
  mutable std::mutex mutex_;
  mutable std::map<const void*, CUmodule> modules_;
  mutable std::map<std::string_view, CUfunction> functions_;
};

}  // namespace funcol::detail::nccl
