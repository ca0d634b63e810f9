#include "nccl/kernels.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"

// kernels.cu, compiled for each architecture.
extern "C" const unsigned long long funcol_kernel_image[];

namespace funcol::detail::nccl {
namespace {

using Dim = TransposeParameters::Dim;
using Dims = absl::InlinedVector<Dim, 4>;

uint64_t start_of(const View& view) { return reinterpret_cast<uint64_t>(view.base) + view.offset; }

// The largest unit that the view can be cut into.
int32_t widest_unit(const View& view) {
  uint64_t bits = start_of(view) | view.run | kWidestAccess;
  for (const View::Axis& axis : view.axes) bits |= axis.stride;
  return 1 << std::countr_zero(bits);
}

KernelLayout layout_of(const View& view, int64_t unit) {
  KernelLayout layout{.start = start_of(view)};
  if (view.run > unit || view.axes.empty()) layout.add_axis(view.run / unit, unit);
  for (const View::Axis& axis : view.axes) layout.add_axis(axis.count, axis.stride);
  return layout;
}

// The axes of whichever view is strided, with both views' strides.
Dims shared_dims(const View& source, const View& target, int64_t unit) {
  const bool packs = target.axes.empty();
  Dims dims;
  int64_t flat_stride = unit;
  for (const auto& [count, stride] : (packs ? source : target).axes) {
    dims.push_back({count, 0, packs ? stride : flat_stride, packs ? flat_stride : stride});
    flat_stride *= count;
  }
  return dims;
}

// Makes tiles square where the matrix allows, and otherwise long in one direction.
void choose_tile(int unit, Dim& read, Dim& write) {
  const int most_bits = std::countr_zero<unsigned>(TransposeParameters::kTileBytes / unit);
  const auto bits_for = [](const Dim& dim, int most) {
    const auto covering = std::bit_ceil<uint64_t>(std::min<int64_t>(dim.units, kBlockThreads));
    return std::min(std::countr_zero(covering), most);
  };
  write.tile_bits = bits_for(write, most_bits - bits_for(read, most_bits / 2));
  read.tile_bits = bits_for(read, most_bits - write.tile_bits);
}

// Empty unless the transposing kernel is faster than the copying kernel.
std::optional<TransposeParameters> plan_transpose(const View& source, const View& target,
                                                  int32_t unit) {
  if (source.axes.empty() == target.axes.empty()) return std::nullopt;
  if (std::min(source.run, target.run) != unit) return std::nullopt;
  Dims dims = shared_dims(source, target, unit);
  const auto closest_by = [&](int64_t Dim::* stride) {
    return std::ranges::min_element(dims, {},
                                    [&](const Dim& dim) { return std::abs(dim.*stride); });
  };
  Dim* const read = closest_by(&Dim::source_stride);
  Dim* const write = closest_by(&Dim::target_stride);
  if (read == write) return std::nullopt;
  choose_tile(unit, *read, *write);
  // Most of a block's threads would have nothing to move.
  if (1 << (read->tile_bits + write->tile_bits) < kBlockThreads) return std::nullopt;

  TransposeParameters plan{
      unit, *read, *write, {.start = start_of(source)}, {.start = start_of(target)}};
  const auto add_tiles = [&](const Dim& dim) {
    const int64_t tile = int64_t{1} << dim.tile_bits;
    plan.source_tiles.add_axis(divide_up(dim.units, tile), dim.source_stride * tile);
    plan.target_tiles.add_axis(divide_up(dim.units, tile), dim.target_stride * tile);
  };
  add_tiles(*read);
  add_tiles(*write);
  for (const Dim& dim : dims) {
    if (&dim != read && &dim != write) add_tiles(dim);
  }
  return plan;
}

ConvertParameters plan_convert(const View& source, const View& target) {
  const Conversion& conversion = source.conversion;
  const int64_t from = element_size(conversion.from);
  const int64_t to = element_size(conversion.to);
  const int64_t most = convert_batch(conversion.from, conversion.to, true).lanes;
  const bool wide = widest_unit(source) >= most * from && widest_unit(target) >= most * to;
  const int64_t lanes = wide ? most : 1;
  return {conversion, wide, layout_of(source, lanes * from), layout_of(target, lanes * to)};
}

// Enough blocks that each thread has one batch of units.
int64_t blocks_for(int64_t units, int64_t batch) { return divide_up(units, batch * kBlockThreads); }

}  // namespace

absl::Status Kernels::load() {
  constexpr std::string_view kAction = "loading funcol's kernels";
  CUmodule module = nullptr;
  FUNCOL_RETURN_IF_ERROR(
      cuda_.check(cuda_.cuModuleLoadData(&module, funcol_kernel_image), kAction));
  for (const auto& [function, name] :
       {std::pair(&copy_, kCopyKernel), std::pair(&transpose_, kTransposeKernel),
        std::pair(&convert_, kConvertKernel), std::pair(&fold_, kFoldKernel)}) {
    FUNCOL_RETURN_IF_ERROR(cuda_.check(cuda_.cuModuleGetFunction(function, module, name), kAction));
  }
  return absl::OkStatus();
}

absl::Status Kernels::copy(const View& source, const View& target, CUstream stream) const {
  if (source.bytes == 0) return absl::OkStatus();
  if (const Conversion& conversion = source.conversion; conversion.changes()) {
    ConvertParameters plan = plan_convert(source, target);
    const int batch = convert_batch(conversion.from, conversion.to, plan.wide).units;
    return launch(convert_, &plan, blocks_for(plan.source.units, batch), stream);
  }
  if (source.axes.empty() && target.axes.empty()) {
    if (start_of(source) == start_of(target)) return absl::OkStatus();
    return cuda_.check(
        cuda_.cuMemcpyDtoDAsync(start_of(target), start_of(source), source.bytes, stream),
        "copying on the GPU");
  }
  const int32_t unit = std::min(widest_unit(source), widest_unit(target));
  if (std::optional<TransposeParameters> plan = plan_transpose(source, target, unit)) {
    return launch(transpose_, &*plan, plan->source_tiles.units, stream);
  }
  CopyParameters plan{unit, layout_of(source, unit), layout_of(target, unit)};
  return launch(copy_, &plan, blocks_for(plan.source.units, batch_size(unit)), stream);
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
