// What each GPU thread of our kernels does. The code is plain C++, so that tests can run it on
// the host. `Access` has load<T>(address) and store<T>(address, value).
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/conversion_rules.h"
#include "kernels/fold_rules.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

inline constexpr int kWarpThreads = 32;

// Elements that one load or store moves.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Lanes {
  T values[kCount];
};

// Calls action.apply<Unit>() with a type of `unit_bytes` bytes.
template <class Action>
FUNCOL_ANY_DEVICE void with_unit(int unit_bytes, const Action& action) {
  switch (unit_bytes) {
    case 16:
      return action.template apply<Lanes<uint64_t, 2>>();
    case 8:
      return action.template apply<uint64_t>();
    case 4:
      return action.template apply<uint32_t>();
    case 2:
      return action.template apply<uint16_t>();
    default:
      return action.template apply<uint8_t>();
  }
}

// Calls visit(index, address) for each unit of a batch that lies within the layout. A batch's units
// are a warp's width apart, so that the warp's threads touch neighbouring units together.
template <int kBatch, class Visit>
FUNCOL_ANY_DEVICE void for_each_in_batch(const KernelLayout& layout, int64_t first, Visit visit) {
  const KernelLayout::Place place = layout.locate(first);
  if (place.left > int64_t{kBatch - 1} * kWarpThreads) {
    const int64_t step = layout.axes[0].stride * kWarpThreads;
    FUNCOL_UNROLL(kBatch)
    for (int index = 0; index < kBatch; ++index) visit(index, place.address + index * step);
    return;
  }
  visit(0, place.address);
  FUNCOL_UNROLL(kBatch)
  for (int index = 1; index < kBatch; ++index) {
    const int64_t unit = first + int64_t{index} * kWarpThreads;
    if (unit < layout.units) visit(index, layout.locate(unit).address);
  }
}

// Stores change(unit) in `target` for each unit of `source`.
template <class Unit, int kBatch, class Access, class Change>
FUNCOL_ANY_DEVICE void move_units(const KernelLayout& source, const KernelLayout& target,
                                  uint64_t thread, uint64_t threads, Access& access,
                                  Change change) {
  for (uint64_t batch = thread;; batch += threads) {
    const uint64_t lane = batch % kWarpThreads;
    const auto first = static_cast<int64_t>((batch - lane) * kBatch + lane);
    if (first >= source.units) return;
    Unit loaded[kBatch] = {};
    for_each_in_batch<kBatch>(source, first, [&](int index, uint64_t address) {
      loaded[index] = access.template load<Unit>(address);
    });
    decltype(change(loaded[0])) changed[kBatch];
    FUNCOL_UNROLL(kBatch)
    for (int index = 0; index < kBatch; ++index) changed[index] = change(loaded[index]);
    for_each_in_batch<kBatch>(
        target, first, [&](int index, uint64_t address) { access.store(address, changed[index]); });
  }
}

template <class Access>
struct CopyUnits {
  template <class Unit>
  FUNCOL_ANY_DEVICE void apply() const {
    move_units<Unit, batch_size(sizeof(Unit))>(copy.source, copy.target, thread, threads, access,
                                               [](Unit unit) { return unit; });
  }

  const CopyParameters& copy;
  int64_t thread;
  int64_t threads;
  Access& access;
};

template <class Access>
FUNCOL_ANY_DEVICE void copy_body(const CopyParameters& copy, int64_t thread, int64_t threads,
                                 Access& access) {
  with_unit(copy.unit_bytes, CopyUnits<Access>{copy, thread, threads, access});
}

template <class Access>
struct ConvertElements {
  template <class From, class To>
  FUNCOL_ANY_DEVICE void apply() const {
    constexpr int kLarger = std::max(sizeof(typename From::Stored), sizeof(typename To::Stored));
    // A batch multiplies the code, so only the floats that models train in have one.
    constexpr bool kBatches = std::is_floating_point_v<typename To::Wide> && kLarger <= 4;
    if (convert.wide) {
      convert_units<From, To, kWidestAccess / kLarger, kBatches ? batch_size(kWidestAccess) : 1>();
    } else {
      convert_units<From, To, 1, kBatches ? batch_size(kLarger) : 1>();
    }
  }

  template <class From, class To, int kLanes, int kBatch>
  FUNCOL_ANY_DEVICE void convert_units() const {
    using Unit = Lanes<typename From::Stored, kLanes>;
    move_units<Unit, kBatch>(convert.source, convert.target, thread, threads, access,
                             [this](const Unit& unit) {
                               Lanes<typename To::Stored, kLanes> out;
                               FUNCOL_UNROLL(kLanes)
                               for (int lane = 0; lane < kLanes; ++lane) {
                                 out.values[lane] = cast_element<From, To>(unit.values[lane]);
                               }
                               if (convert.conversion.share == Conversion::Share::kWhole)
                                 return out;
                               FUNCOL_UNROLL(kLanes)
                               for (auto& value : out.values)
                                 value = share_of<To>(value, convert.conversion);
                               return out;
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

template <class Access>
struct FoldElements {
  template <class Format, ReduceOp kOp>
  FUNCOL_ANY_DEVICE void apply() const {
    constexpr int kLanes = kWidestAccess / sizeof(typename Format::Stored);
    const bool aligned = (fold.terms | fold.term_stride | fold.out) % kWidestAccess == 0;
    const int64_t wide_end = aligned ? fold.count - fold.count % kLanes : 0;
    fold_range<Format, kOp, kLanes>(0, wide_end);
    fold_range<Format, kOp, 1>(wide_end, fold.count);
  }

  template <class Format, ReduceOp kOp, int kLanes>
  FUNCOL_ANY_DEVICE void fold_range(int64_t begin, int64_t end) const {
    using Unit = Lanes<typename Format::Stored, kLanes>;
    FUNCOL_UNROLL(1)
    for (int64_t index = begin + thread * kLanes; index < end; index += threads * kLanes) {
      const uint64_t offset = index * sizeof(typename Format::Stored);
      typename Format::Wide folded[kLanes];
      Unit unit = access.template load<Unit>(fold.terms + offset);
      for (int lane = 0; lane < kLanes; ++lane) folded[lane] = Format::widen(unit.values[lane]);
      FUNCOL_UNROLL(1)
      for (int term = 1; term < fold.term_count; ++term) {
        unit = access.template load<Unit>(fold.terms + term * fold.term_stride + offset);
        for (int lane = 0; lane < kLanes; ++lane) {
          folded[lane] = combine<kOp>(folded[lane], Format::widen(unit.values[lane]));
        }
      }
      FUNCOL_UNROLL(kLanes)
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
