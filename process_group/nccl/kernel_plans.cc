#include "nccl/kernel_plans.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/arithmetic.h"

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

}  // namespace

ConvertParameters plan_convert(const View& source, const View& target) {
  const int64_t from = element_size(source.conversion.from);
  const int64_t to = element_size(source.conversion.to);
  const int64_t most = kWidestAccess / std::max(from, to);
  const bool wide = widest_unit(source) >= most * from && widest_unit(target) >= most * to;
  const int64_t lanes = wide ? most : 1;
  return {source.conversion, wide, layout_of(source, lanes * from), layout_of(target, lanes * to)};
}

CopyParameters plan_copy(const View& source, const View& target) {
  const int32_t unit = std::min(widest_unit(source), widest_unit(target));
  return {unit, layout_of(source, unit), layout_of(target, unit)};
}

std::optional<TransposeParameters> plan_transpose(const View& source, const View& target) {
  const int32_t unit = std::min(widest_unit(source), widest_unit(target));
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

}  // namespace funcol::detail::nccl
