// What each GPU thread of our kernels does. It is plain C++, so that a test can run it on the
// host. `Access` has load<T>(address) and store<T>(address, value).
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/conversion_rules.h"
#include "kernels/fold_rules.h"

namespace funcol::detail::nccl {

// Each kernel takes its parameter struct, by value, on a one-dimensional grid.
inline constexpr char kCopyKernel[] = "funcol_copy";
inline constexpr char kConvertKernel[] = "funcol_convert";
inline constexpr char kFoldKernel[] = "funcol_fold";

// Strided memory, counted in a copy's units.
struct KernelLayout {
  // A tensor's dims, its contiguous run, and its parts.
  static constexpr int kMostAxes = 34;

  template <class Index>
  FUNCOL_ANY_DEVICE uint64_t address_of(Index unit) const {
    uint64_t address = start;
    for (int axis = 0; axis + 1 < axes; ++axis) {
      const auto count = static_cast<Index>(counts[axis]);
      address += static_cast<int64_t>(unit % count) * strides[axis];
      unit /= count;
    }
    return address + static_cast<int64_t>(unit) * strides[axes - 1];
  }

  uint64_t start;
  int32_t axes;
  // Innermost first, with strides in bytes.
  int64_t counts[kMostAxes];
  int64_t strides[kMostAxes];
};

struct CopyParameters {
  int64_t units;
  // 1, 2, 4, 8 or 16.
  int32_t unit_bytes;
  KernelLayout source;
  KernelLayout target;
};

// Its units are elements, whose size differs between the two layouts.
struct ConvertParameters {
  int64_t units;
  Conversion conversion;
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
};

struct alignas(16) Unit16 {
  uint64_t low;
  uint64_t high;
};

template <class Move>
FUNCOL_ANY_DEVICE void for_each_unit(int64_t units, int64_t thread, int64_t threads, Move move) {
  for (int64_t unit = thread; unit < units; unit += threads) {
    // A GPU divides 32-bit numbers several times faster.
    if (units <= INT32_MAX) {
      move(static_cast<uint32_t>(unit));
    } else {
      move(static_cast<uint64_t>(unit));
    }
  }
}

template <class Unit, class Access>
FUNCOL_ANY_DEVICE void copy_units(const CopyParameters& copy, int64_t thread, int64_t threads,
                                  Access& access) {
  for_each_unit(copy.units, thread, threads, [&](auto unit) {
    access.store(copy.target.address_of(unit),
                 access.template load<Unit>(copy.source.address_of(unit)));
  });
}

template <class Access>
FUNCOL_ANY_DEVICE void copy_body(const CopyParameters& copy, int64_t thread, int64_t threads,
                                 Access& access) {
  switch (copy.unit_bytes) {
    case 16:
      return copy_units<Unit16>(copy, thread, threads, access);
    case 8:
      return copy_units<uint64_t>(copy, thread, threads, access);
    case 4:
      return copy_units<uint32_t>(copy, thread, threads, access);
    case 2:
      return copy_units<uint16_t>(copy, thread, threads, access);
    default:
      return copy_units<uint8_t>(copy, thread, threads, access);
  }
}

template <class Access>
struct ConvertElements {
  template <class From, class To>
  FUNCOL_ANY_DEVICE void apply() const {
    for_each_unit(convert.units, thread, threads, [&](auto unit) {
      const auto value =
          access.template load<typename From::Stored>(convert.source.address_of(unit));
      access.store(convert.target.address_of(unit),
                   share_of<To>(cast_element<From, To>(value), convert.conversion));
    });
  }

  const ConvertParameters& convert;
  int64_t thread;
  int64_t threads;
  Access& access;
};

template <class Access>
FUNCOL_ANY_DEVICE void convert_body(const ConvertParameters& convert, int64_t thread,
                                    int64_t threads, Access& access) {
  with_conversion_rule(convert.conversion,
                       ConvertElements<Access>{convert, thread, threads, access});
}

// Elements that one load or store moves.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Lanes {
  T values[kCount];
};

template <class Access>
struct FoldElements {
  template <class Format, ReduceOp kOp>
  FUNCOL_ANY_DEVICE void apply() const {
    int64_t done = 0;
    // Floats take this kernel by default, and narrow loads would waste the memory's bandwidth.
    if constexpr (std::is_floating_point_v<typename Format::Wide>) {
      constexpr int kLanes = sizeof(Unit16) / sizeof(typename Format::Stored);
      if ((fold.terms | fold.term_stride | fold.out) % sizeof(Unit16) == 0) {
        done = fold.count - fold.count % kLanes;
        fold_range<Format, kOp, kLanes>(0, done);
      }
    }
    fold_range<Format, kOp, 1>(done, fold.count);
  }

  template <class Format, ReduceOp kOp, int kLanes>
  FUNCOL_ANY_DEVICE void fold_range(int64_t begin, int64_t end) const {
    using Unit = Lanes<typename Format::Stored, kLanes>;
    for (int64_t index = begin + thread * kLanes; index < end; index += threads * kLanes) {
      const uint64_t offset = index * sizeof(typename Format::Stored);
      typename Format::Wide folded[kLanes];
      Unit unit = access.template load<Unit>(fold.terms + offset);
      for (int lane = 0; lane < kLanes; ++lane) folded[lane] = Format::widen(unit.values[lane]);
      for (int term = 1; term < fold.term_count; ++term) {
        unit = access.template load<Unit>(fold.terms + term * fold.term_stride + offset);
        for (int lane = 0; lane < kLanes; ++lane) {
          folded[lane] = combine<kOp>(folded[lane], Format::widen(unit.values[lane]));
        }
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        unit.values[lane] = Format::narrow(conclude<kOp>(folded[lane], fold.ranks));
      }
      access.store(fold.out + offset, unit);
    }
  }

  const FoldParameters& fold;
  int64_t thread;
  int64_t threads;
  Access& access;
};

template <class Access>
FUNCOL_ANY_DEVICE void fold_body(const FoldParameters& fold, int64_t thread, int64_t threads,
                                 Access& access) {
  with_fold_rule(fold.dtype, fold.op, FoldElements<Access>{fold, thread, threads, access});
}

}  // namespace funcol::detail::nccl
