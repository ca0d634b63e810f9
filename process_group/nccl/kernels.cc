#include "nccl/kernels.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/arithmetic.h"
#include "base/dtype_dispatch.h"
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
    dims.push_back({count, packs ? stride : flat_stride, packs ? flat_stride : stride});
    flat_stride *= count;
  }
  return dims;
}

// The width of a bank of shared memory, and of all 32 banks.
constexpr int kBankBytes = 4;
constexpr int kAllBanksBytes = 128;

// Makes tiles square where the matrix allows, and otherwise long in one direction.
void choose_tile(TransposeParameters& plan) {
  Dim& read = plan.read_along;
  Dim& write = plan.write_along;
  const int slot = std::max(plan.row_bytes, kBankBytes);
  const int most_bits =
      std::countr_zero<unsigned>(TransposeParameters::kTileBytes / slot / plan.side);
  const auto bits_for = [](const Dim& dim, int most) {
    return std::min(std::countr_zero(std::bit_ceil<uint64_t>(dim.units)), most);
  };
  write.tile_bits = bits_for(write, most_bits - bits_for(read, most_bits / 2));
  read.tile_bits = bits_for(read, most_bits - write.tile_bits);

  // Lines of shared memory follow the longer side. Threads that go across them take a few slots of
  // each line, so a line is padded by that many, and no two of the threads share a bank.
  Dim& longer = read.tile_bits >= write.tile_bits ? read : write;
  Dim& shorter = read.tile_bits >= write.tile_bits ? write : read;
  longer.slot_stride = slot;
  shorter.slot_stride =
      (slot << longer.tile_bits) + std::max(slot, kAllBanksBytes >> shorter.tile_bits);
}

// Empty unless the transposing kernel is faster than the copying kernel, and the views can be cut
// into squares of `side` by `side` elements.
std::optional<TransposeParameters> plan_transpose(const View& source, const View& target,
                                                  int32_t element, int32_t side) {
  if (source.axes.empty() == target.axes.empty()) return std::nullopt;
  if (std::min(source.run, target.run) != element) return std::nullopt;
  Dims dims = shared_dims(source, target, element);
  const auto closest_by = [&](int64_t Dim::* stride) {
    return std::ranges::min_element(dims, {},
                                    [&](const Dim& dim) { return std::abs(dim.*stride); });
  };
  Dim* const read = closest_by(&Dim::source_stride);
  Dim* const write = closest_by(&Dim::target_stride);
  if (read == write) return std::nullopt;

  const int32_t row_bytes = element * side;
  if (side > 1) {
    if (read->source_stride != element || write->target_stride != element) return std::nullopt;
    uint64_t bits = start_of(source) | start_of(target) | (read->units | write->units) * element;
    for (const Dim& dim : dims) {
      bits |= (&dim == read ? 0 : dim.source_stride) | (&dim == write ? 0 : dim.target_stride);
    }
    if (bits % row_bytes != 0) return std::nullopt;
  }
  const auto in_squares = [&](const Dim& dim) {
    return Dim{dim.units / side, dim.source_stride * side, dim.target_stride * side};
  };
  TransposeParameters plan{side,
                           row_bytes,
                           in_squares(*read),
                           in_squares(*write),
                           {.start = start_of(source)},
                           {.start = start_of(target)}};
  choose_tile(plan);
  // Most of a block's threads would have nothing to move.
  if (plan.read_along.tile_bits + plan.write_along.tile_bits < kBlockBits) return std::nullopt;

  const auto add_tiles = [&](const Dim& dim) {
    const int64_t tile = int64_t{1} << dim.tile_bits;
    plan.source_tiles.add_axis(divide_up(dim.units, tile), dim.source_stride * tile);
    plan.target_tiles.add_axis(divide_up(dim.units, tile), dim.target_stride * tile);
  };
  add_tiles(plan.read_along);
  add_tiles(plan.write_along);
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
  return {conversion, ElementDivisor(conversion.divisor), wide, layout_of(source, lanes * from),
          layout_of(target, lanes * to)};
}

// In elements. A launch takes a few microseconds, and so does moving this many.
constexpr int64_t kWorthSecondLaunch = 1 << 20;

// Enough blocks that each thread has one batch of units.
int64_t blocks_for(int64_t units, int64_t batch) { return divide_up(units, batch * kBlockThreads); }

}  // namespace

absl::Status Kernels::load() {
  FUNCOL_ASSIGN_OR_RETURN(copy_, find(funcol_kernel_image, kCopyKernel));
  FUNCOL_ASSIGN_OR_RETURN(transpose_, find(funcol_kernel_image, kTransposeKernel));
  FUNCOL_ASSIGN_OR_RETURN(convert_, find(funcol_kernel_image, kConvertKernel));
  FUNCOL_ASSIGN_OR_RETURN(fold_, find(funcol_kernel_image, kFoldKernel));
  return absl::OkStatus();
}

absl::StatusOr<CUfunction> Kernels::find(const void* image, std::string_view name) const {
  constexpr std::string_view kAction = "loading funcol's kernels";
  const std::lock_guard lock(mutex_);
  if (const auto known = functions_.find(name); known != functions_.end()) return known->second;
  if (!modules_.contains(image)) {
    CUmodule module = nullptr;
    FUNCOL_RETURN_IF_ERROR(cuda_.check(cuda_.cuModuleLoadData(&module, image), kAction));
    modules_[image] = module;
  }
  CUfunction function = nullptr;
  FUNCOL_RETURN_IF_ERROR(cuda_.check(
      cuda_.cuModuleGetFunction(&function, modules_[image], std::string(name).c_str()), kAction));
  return functions_[name] = function;
}

absl::Status Kernels::copy(const View& source, const View& target, CUstream stream) const {
  if (source.bytes == 0) return absl::OkStatus();
  if (source.conversion.changes()) return convert(source, target, stream);
  if (source.axes.empty() && target.axes.empty()) {
    if (start_of(source) == start_of(target)) return absl::OkStatus();
    return cuda_.check(
        cuda_.cuMemcpyDtoDAsync(start_of(target), start_of(source), source.bytes, stream),
        "copying on the GPU");
  }
  const int32_t unit = std::min(widest_unit(source), widest_unit(target));
  for (const int32_t side : {std::max(kBankBytes / unit, 1), 1}) {
    if (std::optional<TransposeParameters> plan = plan_transpose(source, target, unit, side)) {
      return launch(transpose_, &*plan, plan->source_tiles.units, stream);
    }
  }
  CopyParameters plan{unit, layout_of(source, unit), layout_of(target, unit)};
  return launch(copy_, &plan, blocks_for(plan.source.units, batch_size(unit)), stream);
}

absl::Status Kernels::convert(const View& source, const View& target, CUstream stream) const {
  const Conversion& conversion = source.conversion;
  const int64_t count = target.bytes / element_size(conversion.to);
  const int64_t tail = count % convert_batch(conversion.from, conversion.to, true).lanes;
  // A few last elements would keep all the others from wide accesses.
  if (tail != 0 && count >= kWorthSecondLaunch && source.axes.empty() && target.axes.empty()) {
    FUNCOL_RETURN_IF_ERROR(
        convert_flat(conversion, start_of(source), start_of(target), count - tail, stream));
    return convert_flat(
        conversion, start_of(source) + (count - tail) * element_size(conversion.from),
        start_of(target) + (count - tail) * element_size(conversion.to), tail, stream);
  }
  ConvertParameters plan = plan_convert(source, target);
  const int batch = convert_batch(conversion.from, conversion.to, plan.wide).units;
  return launch(convert_, &plan, blocks_for(plan.source.units, batch), stream);
}

absl::Status Kernels::convert_flat(const Conversion& conversion, uint64_t from, uint64_t to,
                                   int64_t count, CUstream stream) const {
  View source = View::contiguous(nullptr, count * element_size(conversion.from));
  source.convert(conversion);
  View target = View::contiguous(nullptr, source.bytes);
  source.offset = static_cast<int64_t>(from);
  target.offset = static_cast<int64_t>(to);
  return convert(source, target, stream);
}

absl::Status Kernels::fold(FoldParameters parameters, CUstream stream) const {
  if (parameters.count == 0) return absl::OkStatus();
  const DType dtype = folded_dtype(parameters.dtype, parameters.op);
  parameters.count *= element_size(parameters.dtype) / element_size(dtype);
  parameters.dtype = dtype;
  // Dividing NCCL's sum is a conversion, whose kernel has twice the bytes of one term in flight.
  if (parameters.term_count == 1 && parameters.op == ReduceOp::kAvg) {
    return convert_flat({dtype, dtype, Conversion::Share::kQuotient, parameters.ranks},
                        parameters.terms, parameters.out, parameters.count, stream);
  }
  parameters.divide = ElementDivisor(parameters.ranks);
  const int64_t lanes = kWidestAccess / element_size(dtype);
  return launch(fold_, &parameters, blocks_for(parameters.count, lanes), stream);
}

absl::Status Kernels::launch(const KernelCall& call, CUstream stream) const {
  FUNCOL_ASSIGN_OR_RETURN(CUfunction kernel, find(call.image, call.name));
  return launch(kernel, call.parameters, call.blocks, stream);
}

absl::Status Kernels::launch(CUfunction kernel, const void* parameters, int64_t blocks,
                             CUstream stream) const {
  // Many times what any GPU runs at once; each block loops over the rest.
  constexpr int64_t kMostBlocks = 16384;
  const auto grid = static_cast<unsigned>(std::min(blocks, kMostBlocks));
  return cuda_.check(cuda_.cuLaunchKernel(kernel, grid, 1, 1, kBlockThreads, 1, 1, 0, stream,
                                          const_cast<void**>(&parameters), nullptr),
                     "launching a kernel");
}

}  // namespace funcol::detail::nccl
