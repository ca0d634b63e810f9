// What each GPU thread of our kernels does. The code is plain C++, so that tests can run it on
// the host. `Access` has load<T>(address) and store<T>(address, value).
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/conversion_rules.h"
#include "kernels/fold_rules.h"
#include "nccl/kernel_parameters.h"

namespace funcol::detail::nccl {

// Elements that one load or store moves.
template <class T, int kCount, size_t kAlignment = sizeof(T) * kCount>
struct alignas(kAlignment) Lanes {
  T values[kCount];
};

// What a loop takes at a time. A narrow loop takes one element, which if complex is aligned only as
// its parts are, and so needs an access for each part.
template <class T, int kCount, bool kWide>
using LoopUnit = Lanes<T, kCount, kWide ? sizeof(T) * kCount : alignof(T)>;

// Calls visit(Unit{}) with a type of `unit_bytes` bytes.
template <class Visit>
FUNCOL_ANY_DEVICE void visit_unit(int unit_bytes, const Visit& visit) {
  switch (unit_bytes) {
    case 16:
      return visit(Lanes<uint64_t, 2>{});
    case 8:
      return visit(uint64_t{});
    case 4:
      return visit(uint32_t{});
    case 2:
      return visit(uint16_t{});
    default:
      return visit(uint8_t{});
  }
}

// Calls visit(index, address) for each unit of a batch that lies within the layout. A batch's units
// are a warp's width apart, so that the warp's threads touch neighbouring units together.
template <int kBatch, class Visit>
FUNCOL_ANY_DEVICE void for_each_in_batch(const KernelLayout& layout, int64_t first, Visit visit) {
  const KernelLayout::Place place = layout.locate(first);
  constexpr int64_t kReach = int64_t{kBatch - 1} * kWarpThreads;
  if (place.left > kReach) {
    const int64_t step = layout.axes[0].stride * kWarpThreads;
    FUNCOL_UNROLL(kBatch)
    for (int index = 0; index < kBatch; ++index) visit(index, place.address + index * step);
    return;
  }
  // With short rows, locating each unit of a long batch would take longer than moving it.
  if constexpr (kBatch > 2) {
    const KernelLayout::Plane& plane = layout.plane;
    if (plane.units.divide(first).remainder + kReach < plane.units.value()) {
      auto [address, left] = place;
      FUNCOL_UNROLL(kBatch)
      for (int index = 0; index < kBatch; ++index) {
        visit(index, address);
        address += plane.step_bytes;
        left -= plane.extra_units;
        if (left > 0) continue;
        address += plane.wrap_bytes;
        left += layout.axes[0].count.value();
      }
      return;
    }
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
FUNCOL_ANY_DEVICE void copy_body(const CopyParameters& copy, int64_t thread, int64_t threads,
                                 Access& access) {
  visit_unit(copy.unit_bytes, [&]<class Unit>(Unit) {
    move_units<Unit, batch_size(sizeof(Unit))>(copy.source, copy.target, thread, threads, access,
                                               [](Unit unit) { return unit; });
  });
}

template <class From, class To, bool kWide, class Access>
FUNCOL_ANY_DEVICE void convert_units(const ConvertParameters& convert, int64_t thread,
                                     int64_t threads, Access& access) {
  constexpr ConvertBatch kBatch = convert_batch(kDTypeOf<From>, kDTypeOf<To>, kWide);
  constexpr int kLanes = kBatch.lanes;
  using Unit = LoopUnit<StoredAs<From>, kLanes, kWide>;
  const auto change = [&](const Unit& unit) {
    LoopUnit<StoredAs<To>, kLanes, kWide> out;
    FUNCOL_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) {
      out.values[lane] = cast_element<From, To>(unit.values[lane]);
    }
    if (convert.conversion.share == Conversion::Share::kWhole) return out;
    if constexpr (!is_integer(kDTypeOf<To>)) {
      if (convert.conversion.share == Conversion::Share::kScaled) {
        FUNCOL_UNROLL(kLanes)
        for (auto& value : out.values) value = scaled<To>(value, convert.conversion.factor);
        return out;
      }
    }
    FUNCOL_UNROLL(kLanes)
    for (auto& value : out.values) value = share_of<To>(value, convert.conversion, convert.divide);
    return out;
  };
  move_units<Unit, kBatch.units>(convert.source, convert.target, thread, threads, access, change);
}

template <class Access>
FUNCOL_ANY_DEVICE void convert_body(const ConvertParameters& convert, int64_t thread,
                                    int64_t threads, Access& access) {
  visit_conversion(convert.conversion, [&]<class From, class To>(From, To) {
    if (convert.wide) return convert_units<From, To, true>(convert, thread, threads, access);
    convert_units<From, To, false>(convert, thread, threads, access);
  });
}

// Folds the elements from `begin` up to `end`, one at a time unless kWide.
template <class Format, ReduceOp kOp, bool kWide, class Access>
FUNCOL_ANY_DEVICE void fold_units(const FoldParameters& fold, int64_t begin, int64_t end,
                                  int64_t thread, int64_t threads, Access& access) {
  constexpr int kLanes = kWide ? kWidestAccess / sizeof(typename Format::Stored) : 1;
  using Unit = LoopUnit<typename Format::Stored, kLanes, kWide>;
  FUNCOL_UNROLL(1)
  for (int64_t index = begin + thread * kLanes; index < end; index += threads * kLanes) {
    const uint64_t offset = index * sizeof(typename Format::Stored);
    typename Format::Wide folded[kLanes] = {};
    // Two terms at a time, to have kBytesInFlight.
    FUNCOL_UNROLL(1)
    for (int term = 0; term < fold.term_count; term += 2) {
      const uint64_t address = fold.terms + term * fold.term_stride + offset;
      const bool has_second = term + 1 < fold.term_count;
      const Unit first = access.template load<Unit>(address);
      const Unit second =
          has_second ? access.template load<Unit>(address + fold.term_stride) : Unit{};
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto value = Format::widen(first.values[lane]);
        folded[lane] = term == 0 ? value : combine<kOp>(folded[lane], value);
      }
      if (!has_second) break;
      for (int lane = 0; lane < kLanes; ++lane) {
        folded[lane] = combine<kOp>(folded[lane], Format::widen(second.values[lane]));
      }
    }
    Unit unit;
    FUNCOL_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) {
      if constexpr (kOp == ReduceOp::kAvg) folded[lane] = fold.divide(folded[lane]);
      unit.values[lane] = Format::narrow(folded[lane]);
    }
    access.store(fold.out + offset, unit);
  }
}

// The format of a word of bools, for a bitwise op.
struct FourBools : FormatOf<uint32_t> {
  // Makes each byte 0 or 1.
  FUNCOL_ANY_DEVICE static uint32_t widen(uint32_t bytes) {
    return (((bytes & 0x7f7f7f7f) + 0x7f7f7f7f) | bytes) >> 7 & 0x01010101;
  }
};

template <class Access>
FUNCOL_ANY_DEVICE void fold_body(const FoldParameters& fold, int64_t thread, int64_t threads,
                                 Access& access) {
  visit_fold_rule(fold.dtype, fold.op, [&]<class Format, ReduceOp kOp>(Format, OpTag<kOp>) {
    constexpr int64_t kElementBytes = sizeof(typename Format::Stored);
    constexpr int kLanes = kWidestAccess / kElementBytes;
    const bool aligned = (fold.terms | fold.term_stride | fold.out) % kWidestAccess == 0;
    const int64_t wide_end = aligned ? fold.count - fold.count % kLanes : 0;
    if constexpr (kOp == ReduceOp::kBitAnd || kOp == ReduceOp::kBitOr || kOp == ReduceOp::kBitXor) {
      // Element by element, narrow dtypes would take longer to compute than to load.
      using Words =
          std::conditional_t<std::is_same_v<Format, FormatOf<bool>>, FourBools, FormatOf<uint32_t>>;
      fold_units<Words, kOp, true>(fold, 0, wide_end * kElementBytes / 4, thread, threads, access);
    } else {
      fold_units<Format, kOp, true>(fold, 0, wide_end, thread, threads, access);
    }
    fold_units<Format, kOp, false>(fold, wide_end, fold.count, thread, threads, access);
  });
}

}  // namespace funcol::detail::nccl
