// The parameters of our kernels. Each kernel takes its struct by value, on a one-dimensional grid.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/device_code.h"
#include "kernels/conversion.h"
#include "nccl/divisors.h"

namespace funcol::detail::nccl {

inline constexpr char kCopyKernel[] = "funcol_copy";
inline constexpr char kTransposeKernel[] = "funcol_transpose";
inline constexpr char kConvertKernel[] = "funcol_convert";
inline constexpr char kFoldKernel[] = "funcol_fold";

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockBits = 8;
inline constexpr int kBlockThreads = 1 << kBlockBits;
// The size of the widest load or store, in bytes.
inline constexpr int kWidestAccess = 16;

// What a thread should load before it waits for any of it. A GPU needs tens of KiB in flight on
// each multiprocessor to cover its memory's latency.
inline constexpr int kBytesInFlight = 32;

// How many units a thread loads before it stores any.
FUNCOL_ANY_DEVICE constexpr int batch_size(int64_t unit_bytes) {
  return static_cast<int>(std::min<int64_t>(8, kBytesInFlight / unit_bytes));
}

// Strided memory, counted in the units that a kernel moves.
struct KernelLayout {
  // A tensor's dims, its contiguous run, and its parts.
  static constexpr int kMostAxes = 34;

  struct Axis {
    Divisor count;
    // In bytes.
    int64_t stride = 0;
  };

  struct Place {
    uint64_t address;
    // How many units remain on the innermost axis, counting the unit at `address`.
    int64_t left;
  };

  // The two innermost axes, and how to go a warp's width of units along them with no division.
  struct Plane {
    Divisor units;
    // The step takes whole rows and this many units more.
    int64_t extra_units = 0;
    int64_t step_bytes = 0;
    // Added when the extra units pass the end of a row.
    int64_t wrap_bytes = 0;
  };

  // Axes are added from the innermost outwards.
  void add_axis(int64_t count, int64_t stride) {
    axes[axis_count++] = {Divisor(count), stride};
    units *= count;
    if (axis_count != 2) return;
    const auto [rows, rest] = axes[0].count.divide(kWarpThreads);
    plane = {Divisor(units), rest, rows * stride + rest * axes[0].stride,
             stride - axes[0].count.value() * axes[0].stride};
  }

  FUNCOL_ANY_DEVICE Place locate(int64_t unit) const {
    Place place{start, units - unit};
    int axis = 0;
    FUNCOL_UNROLL(1)
    for (; axis + 1 < axis_count; ++axis) {
      const auto [outer, index] = axes[axis].count.divide(unit);
      if (axis == 0) place.left = axes[0].count.value() - index;
      place.address += index * axes[axis].stride;
      unit = outer;
    }
    place.address += unit * axes[axis].stride;
    return place;
  }

  uint64_t start = 0;
  int64_t units = 1;
  int32_t axis_count = 0;
  Axis axes[kMostAxes] = {};
  Plane plane = {};
};

struct CopyParameters {
  // A power of two, up to kWidestAccess.
  int32_t unit_bytes;
  KernelLayout source;
  KernelLayout target;
};

// A copy of matrices that are best read along one dim and written along the other. A block moves
// one tile at a time through its shared memory.
struct TransposeParameters {
  struct Dim {
    int64_t units;
    int64_t source_stride;
    int64_t target_stride;
    // A tile spans 2^tile_bits units of this dim, which are `slot_stride` bytes apart in shared
    // memory.
    int32_t tile_bits = 0;
    int32_t slot_stride = 0;
  };

  static constexpr int kTileBytes = 16 << 10;

  // A unit is a square of `side` by `side` elements, and one access moves a row of it. With a side
  // of 2 or 4, narrow elements so move 4 bytes at a time.
  int32_t side;
  int32_t row_bytes;
  Dim read_along;
  Dim write_along;
  // Where the tiles start. The first two axes follow `read_along` and `write_along`.
  KernelLayout source_tiles;
  KernelLayout target_tiles;
};

// How much a thread of the convert kernel moves at once. The host sizes the grid to match.
struct ConvertBatch {
  // Elements in a unit.
  int lanes;
  int units;
};

// A `wide` unit has as many elements as the larger dtype fits in kWidestAccess.
constexpr ConvertBatch convert_batch(DType from, DType to, bool wide) {
  const auto larger = static_cast<int>(std::max(element_size(from), element_size(to)));
  const int lanes = wide ? kWidestAccess / larger : 1;
  // Batches of single elements multiply the code, so only the floats that models train in have
  // them. A batch of 32 one-byte elements would take too many registers.
  const bool batched = wide ? larger > 1 : is_floating_point(to) && larger <= 4;
  return {lanes, batched ? batch_size(lanes * larger) : 1};
}

struct ConvertParameters {
  Conversion conversion;
  // Of the conversion's divisor.
  ElementDivisor divide;
  // See convert_batch.
  bool wide;
  KernelLayout source;
  KernelLayout target;
};

struct FoldParameters {
  // Term t starts at `terms` + t * `term_stride`.
  uint64_t terms;
  int64_t term_stride;
  uint64_t out;
  int64_t count;
  int32_t term_count;
  // What an average divides by.
  int32_t ranks;
  DType dtype;
  ReduceOp op;
  // Of `ranks`. Kernels::fold sets it.
  ElementDivisor divide = {};
};

}  // namespace funcol::detail::nccl
