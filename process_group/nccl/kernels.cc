#include "nccl/kernels.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "nccl/gpu.h"

// kernels.cu, compiled for each architecture.
extern "C" const unsigned long long funcol_kernel_image[];

namespace funcol::detail::nccl {
namespace {

CUdeviceptr start_of(const View& view) { return address(view.base) + view.offset; }

// The bits that a copy's unit must not have.
uint64_t misalignment(const View& view) {
  uint64_t bits = start_of(view) | view.run;
  for (const View::Axis& axis : view.axes) bits |= axis.stride;
  return bits;
}

KernelLayout layout_of(const View& view, int64_t unit) {
  KernelLayout layout{.start = start_of(view), .axes = 0, .counts = {}, .strides = {}};
  const auto add = [&](int64_t count, int64_t stride) {
    layout.counts[layout.axes] = count;
    layout.strides[layout.axes++] = stride;
  };
  if (view.run > unit || view.axes.empty()) add(view.run / unit, unit);
  for (const View::Axis& axis : view.axes) add(axis.count, axis.stride);
  return layout;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> Kernels::load(const CudaApi& cuda) {
  constexpr std::string_view kAction = "loading funcol's kernels";
  auto kernels = std::make_unique<Kernels>(cuda);
  CUmodule module = nullptr;
  FUNCOL_RETURN_IF_ERROR(cuda.check(cuda.cuModuleLoadData(&module, funcol_kernel_image), kAction));
  FUNCOL_RETURN_IF_ERROR(
      cuda.check(cuda.cuModuleGetFunction(&kernels->copy_, module, kCopyKernel), kAction));
  FUNCOL_RETURN_IF_ERROR(
      cuda.check(cuda.cuModuleGetFunction(&kernels->convert_, module, kConvertKernel), kAction));
  FUNCOL_RETURN_IF_ERROR(
      cuda.check(cuda.cuModuleGetFunction(&kernels->fold_, module, kFoldKernel), kAction));
  return kernels;
}

absl::Status Kernels::copy(const View& source, const View& target, CUstream stream) const {
  if (source.bytes == 0) return absl::OkStatus();
  if (const Conversion& conversion = source.conversion; conversion.changes()) {
    ConvertParameters parameters{source.bytes / element_size(conversion.to), conversion,
                                 layout_of(source, element_size(conversion.from)),
                                 layout_of(target, element_size(conversion.to))};
    return launch(convert_, &parameters, parameters.units, stream);
  }
  if (source.axes.empty() && target.axes.empty()) {
    if (start_of(source) == start_of(target)) return absl::OkStatus();
    return cuda_.check(
        cuda_.cuMemcpyDtoDAsync(start_of(target), start_of(source), source.bytes, stream),
        "copying on the GPU");
  }
  const uint64_t bits = misalignment(source) | misalignment(target) | sizeof(Unit16);
  const auto unit = static_cast<int32_t>(bits & -bits);
  CopyParameters parameters{source.bytes / unit, unit, layout_of(source, unit),
                            layout_of(target, unit)};
  return launch(copy_, &parameters, parameters.units, stream);
}

absl::Status Kernels::fold(FoldParameters parameters, CUstream stream) const {
  if (parameters.count == 0) return absl::OkStatus();
  const int64_t lanes = int64_t{sizeof(Unit16)} / element_size(parameters.dtype);
  return launch(fold_, &parameters, divide_up(parameters.count, lanes), stream);
}

absl::Status Kernels::launch(CUfunction kernel, void* parameters, int64_t items,
                             CUstream stream) const {
  constexpr unsigned kThreads = 256;
  // Many times what any GPU runs at once; each thread loops over the rest.
  constexpr int64_t kMostBlocks = 16384;
  const auto blocks = static_cast<unsigned>(std::min(divide_up(items, kThreads), kMostBlocks));
  return cuda_.check(
      cuda_.cuLaunchKernel(kernel, blocks, 1, 1, kThreads, 1, 1, 0, stream, &parameters, nullptr),
      "launching a kernel");
}

}  // namespace funcol::detail::nccl
