#include "nccl/kernels.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "nccl/gpu.h"
#include "nccl/kernel_plans.h"

// kernels.cu, compiled for each architecture.
extern "C" const unsigned long long funcol_kernel_image[];

namespace funcol::detail::nccl {
namespace {

// Enough blocks that each thread has one batch of units.
int64_t blocks_for(int64_t units, int64_t batch) { return divide_up(units, batch * kBlockThreads); }

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> Kernels::load(const CudaApi& cuda) {
  constexpr std::string_view kAction = "loading funcol's kernels";
  auto kernels = std::make_unique<Kernels>(cuda);
  CUmodule module = nullptr;
  FUNCOL_RETURN_IF_ERROR(cuda.check(cuda.cuModuleLoadData(&module, funcol_kernel_image), kAction));
  for (const auto& [function, name] :
       {std::pair(&kernels->copy_, kCopyKernel), std::pair(&kernels->transpose_, kTransposeKernel),
        std::pair(&kernels->convert_, kConvertKernel), std::pair(&kernels->fold_, kFoldKernel)}) {
    FUNCOL_RETURN_IF_ERROR(cuda.check(cuda.cuModuleGetFunction(function, module, name), kAction));
  }
  return kernels;
}

absl::Status Kernels::copy(const View& source, const View& target, CUstream stream) const {
  if (source.bytes == 0) return absl::OkStatus();
  if (const Conversion& conversion = source.conversion; conversion.changes()) {
    ConvertParameters plan = plan_convert(source, target);
    const int batch = batch_size(
        plan.wide ? kWidestAccess
                  : std::max(element_size(conversion.from), element_size(conversion.to)));
    return launch(convert_, &plan, blocks_for(plan.source.units, batch), stream);
  }
  if (source.axes.empty() && target.axes.empty()) {
    const CUdeviceptr from = address(source.base) + source.offset;
    const CUdeviceptr to = address(target.base) + target.offset;
    if (from == to) return absl::OkStatus();
    return cuda_.check(cuda_.cuMemcpyDtoDAsync(to, from, source.bytes, stream),
                       "copying on the GPU");
  }
  if (std::optional<TransposeParameters> plan = plan_transpose(source, target)) {
    return launch(transpose_, &*plan, plan->source_tiles.units, stream);
  }
  CopyParameters plan = plan_copy(source, target);
  return launch(copy_, &plan, blocks_for(plan.source.units, batch_size(plan.unit_bytes)), stream);
}

absl::Status Kernels::fold(FoldParameters parameters, CUstream stream) const {
  if (parameters.count == 0) return absl::OkStatus();
  const int64_t lanes = kWidestAccess / element_size(parameters.dtype);
  return launch(fold_, &parameters, blocks_for(parameters.count, lanes), stream);
}

absl::Status Kernels::launch(CUfunction kernel, void* parameters, int64_t blocks,
                             CUstream stream) const {
  // Many times what any GPU runs at once; each block loops over the rest.
  constexpr int64_t kMostBlocks = 16384;
  const auto grid = static_cast<unsigned>(std::min(blocks, kMostBlocks));
  return cuda_.check(cuda_.cuLaunchKernel(kernel, grid, 1, 1, kBlockThreads, 1, 1, 0, stream,
                                          &parameters, nullptr),
                     "launching a kernel");
}

}  // namespace funcol::detail::nccl
