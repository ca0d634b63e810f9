// What each block of GPU threads does in a pass. The code is plain C++, so that tests can run it on
// the host. `Block` is as in nccl/kernel_access.h.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "nccl/kernel_bodies.h"
#include "passes.h"

namespace funcol::detail::gpu {

using nccl::kBlockThreads;
using nccl::kWidestAccess;

// Elements that a thread moves together, in accesses of up to kWidestAccess.
template <class T, int kCount>
using Run = nccl::Lanes<T, kCount, std::min<size_t>(sizeof(T) * kCount, kWidestAccess)>;

template <int kCount>
using Length = std::integral_constant<int, kCount>;

// One block's part of a pass.
template <class Block>
struct Share {
  template <class T, int kCount = 1>
  FUNCOL_ANY_DEVICE Run<T, kCount> load(const void* array, int64_t index = 0) const {
    return block.template load<Run<T, kCount>>(reinterpret_cast<uint64_t>(array) +
                                               index * sizeof(T));
  }
  template <class T, int kCount>
  FUNCOL_ANY_DEVICE void store(void* array, int64_t index, const Run<T, kCount>& run) const {
    block.store(reinterpret_cast<uint64_t>(array) + index * sizeof(T), run);
  }

  template <int kCount>
  FUNCOL_ANY_DEVICE Run<float, kCount> load_floats(const void* array, DType dtype,
                                                   int64_t index) const {
    if (dtype == DType::kFloat32) return load<float, kCount>(array, index);
    const auto halves = load<uint16_t, kCount>(array, index);
    Run<float, kCount> floats;
    if (dtype == DType::kFloat16) {
      FUNCOL_UNROLL(kCount)
      for (int at = 0; at < kCount; ++at) floats.values[at] = widen_float16(halves.values[at]);
    } else {
      FUNCOL_UNROLL(kCount)
      for (int at = 0; at < kCount; ++at) floats.values[at] = widen_bfloat16(halves.values[at]);
    }
    return floats;
  }

  // Calls visit(index, Length<n>{}) for this thread's runs of kCount elements, and then for its
  // single ones among those that are left over.
  template <int kCount, class Visit>
  FUNCOL_ANY_DEVICE void for_each_run(int thread, int64_t count, const Visit& visit) const {
    const int64_t first = number * kBlockThreads + thread;
    const int64_t threads = blocks * kBlockThreads;
    for (int64_t run = first; run < count / kCount; run += threads)
      visit(run * kCount, Length<kCount>{});
    if (first < count % kCount) visit(count - count % kCount + first, Length<1>{});
  }

  int64_t number;
  int64_t blocks;
  Block& block;
};

template <int kCount>
FUNCOL_ANY_DEVICE int32_t largest_in(const Run<float, kCount>& run) {
  int32_t largest = 0;
  FUNCOL_UNROLL(kCount)
  for (const float value : run.values) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & kMagnitudeBits);
  }
  return largest;
}

template <class Format, int kCount>
FUNCOL_ANY_DEVICE Run<uint8_t, kCount> codes_of(const Run<float, kCount>& run, float scale) {
  Run<uint8_t, kCount> codes;
  FUNCOL_UNROLL(kCount)
  for (int at = 0; at < kCount; ++at) {
    codes.values[at] = static_cast<uint8_t>(Format::narrow(run.values[at] * scale));
  }
  return codes;
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const FindLargest& pass, const Share<Block>& share) {
  share.block.in_each_thread([&](int thread) {
    int32_t largest = 0;
    share.template for_each_run<16>(
        thread, pass.count, [&]<int kCount>(int64_t index, Length<kCount>) {
          largest = std::max(largest, largest_in(share.template load_floats<kCount>(
                                          pass.values, pass.dtype, index)));
        });
    share.block.store_max(reinterpret_cast<uint64_t>(pass.largest), largest);
  });
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const Encode& pass, const Share<Block>& share) {
  share.block.in_each_thread([&](int thread) {
    const float scale =
        tensor_scale(share.template load<int32_t>(pass.largest).values[0], pass.format);
    if (share.number == 0 && thread == 0)
      share.store(pass.scale, 0, Run<StoredScale, 1>{{{1 / scale, scale}}});
    share.template for_each_run<16>(
        thread, pass.count, [&]<int kCount>(int64_t index, Length<kCount>) {
          const auto run = share.template load_floats<kCount>(pass.values, pass.dtype, index);
          share.store(pass.codes, index,
                      pass.format == DType::kFloat8E4M3 ? codes_of<E4m3>(run, scale)
                                                        : codes_of<E5m2>(run, scale));
        });
  });
}

// Each thread encodes one MXFP8 block into shared memory. Blocks have an odd size, so the threads
// then write the tile out together, in wide accesses.
inline constexpr int kEncodedTileBytes = kBlockThreads * kBlockBytes;

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const EncodeBlocks& pass, const Share<Block>& share) {
  const int64_t count = pass.count / kBlockLength;
  for (int64_t first = share.number * kBlockThreads; first < count;
       first += share.blocks * kBlockThreads) {
    const auto in_tile = static_cast<int>(std::min(count - first, int64_t{kBlockThreads}));
    share.block.in_each_thread([&](int thread) {
      if (thread >= in_tile) return;
      const auto run = share.template load_floats<kBlockLength>(pass.values, pass.dtype,
                                                                (first + thread) * kBlockLength);
      const int32_t scale = E8m0::scale_for(largest_in(run), pass.round_scale_up);
      const auto codes = codes_of<E4m3>(run, E8m0::reciprocal(scale));
      FUNCOL_UNROLL(kBlockLength)
      for (int at = 0; at < kBlockLength; ++at)
        share.block.store_shared(thread * kBlockBytes + at, codes.values[at]);
      share.block.store_shared(thread * kBlockBytes + kBlockLength, static_cast<uint8_t>(scale));
    });
    share.block.in_each_thread([&](int thread) {
      const Share<Block> tile{0, 1, share.block};
      tile.template for_each_run<kWidestAccess>(
          thread, in_tile * kBlockBytes, [&]<int kCount>(int64_t index, Length<kCount>) {
            share.store(
                pass.blocks, first * kBlockBytes + index,
                share.block.template load_shared<Run<uint8_t, kCount>>(static_cast<int>(index)));
          });
    });
  }
}

template <int kCount, class Block>
FUNCOL_ANY_DEVICE Run<float, kCount> decoded(const Decode& pass, const Share<Block>& share,
                                             int64_t index) {
  const auto widen_e4m3 = [](int8_t code) {
    return widen_float16(as_float16<DType::kFloat8E4M3, uint16_t>(code)) * kE4m3AsFloat16;
  };
  Run<float, kCount> run;
  if (pass.format == kMxfp8Blocks) {
    const std::byte* block = pass.codes + index / kBlockLength * kBlockBytes;
    const float scale = E8m0::widen(share.template load<uint8_t>(block, kBlockLength).values[0]);
    FUNCOL_UNROLL(kCount)
    for (int at = 0; at < kCount; ++at) {
      run.values[at] =
          widen_e4m3(share.template load<uint8_t>(block, index % kBlockLength + at).values[0]) *
          scale;
    }
    return run;
  }
  const auto codes = share.template load<uint8_t, kCount>(pass.codes, index);
  FUNCOL_UNROLL(kCount)
  for (int at = 0; at < kCount; ++at) {
    run.values[at] =
        pass.format == DType::kFloat8E4M3
            ? widen_e4m3(codes.values[at])
            : widen_float16(as_float16<DType::kFloat8E5M2, uint16_t>(codes.values[at]));
  }
  return run;
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const Decode& pass, const Share<Block>& share) {
  share.block.in_each_thread([&](int thread) {
    share.template for_each_run<8>(
        thread, pass.count, [&]<int kCount>(int64_t index, Length<kCount>) {
          const Run<float, kCount> run = decoded<kCount>(pass, share, index);
          if (pass.dtype == DType::kFloat32) return share.store(pass.values, index, run);
          Run<uint16_t, kCount> halves;
          FUNCOL_UNROLL(kCount)
          for (int at = 0; at < kCount; ++at)
            halves.values[at] = std::bit_cast<uint32_t>(run.values[at]) >> 16;
          share.store(pass.values, index, halves);
        });
  });
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const Unscale& pass, const Share<Block>& share) {
  share.block.in_each_thread([&](int thread) {
    double scale = pass.known;
    FUNCOL_UNROLL(2)
    for (const StoredScale* stored : pass.stored) {
      if (stored != nullptr) scale *= share.template load<StoredScale>(stored).values[0].value;
    }
    const double factor = 1 / scale;
    share.template for_each_run<4>(
        thread, pass.count, [&]<int kCount>(int64_t index, Length<kCount>) {
          auto run = share.template load<float, kCount>(pass.sums, index);
          FUNCOL_UNROLL(kCount)
          for (float& sum : run.values) sum = unscaled(sum, factor);
          share.store(pass.sums, index, run);
        });
  });
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const AddBias& pass, const Share<Block>& share) {
  visit_float(pass.dtype, [&]<DType kDType, class Stored>() {
    const auto add = [&]<int kCount>(int64_t index, Length<kCount>) {
      auto sums = share.template load<Stored, kCount>(pass.sums, index);
      const auto bias = share.template load<Stored, kCount>(pass.bias, index % pass.length);
      FUNCOL_UNROLL(kCount)
      for (int at = 0; at < kCount; ++at)
        sums.values[at] = add_stored<kDType>(sums.values[at], bias.values[at]);
      share.store(pass.sums, index, sums);
    };
    share.block.in_each_thread([&](int thread) {
      constexpr int kWide = kWidestAccess / sizeof(Stored);
      const int64_t count = pass.rows * pass.length;
      if (pass.length % kWide == 0) return share.template for_each_run<kWide>(thread, count, add);
      share.template for_each_run<1>(thread, count, add);
    });
  });
}

template <class Block>
FUNCOL_ANY_DEVICE void pass_body(const FillOnes& pass, const Share<Block>& share) {
  share.block.in_each_thread([&](int thread) {
    share.template for_each_run<1>(thread, pass.count, [&](int64_t index, Length<1>) {
      share.store(pass.ones, index, Run<float, 1>{{1}});
    });
  });
}

}  // namespace funcol::detail::gpu
