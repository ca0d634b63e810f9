// The loops of loops.h, for an instruction set as chunks.h describes. Every entry is flattened: a
// shared copy of an inline function might have instructions that the processor lacks.
#pragma once

#include <algorithm>
#include <bit>

#include "host/chunks.h"
#include "host/few_rows.h"
#include "host/loops.h"

namespace funcol::detail::host {

template <class Set>
class LoopBodies {
  using enum DType;
  using Ints = typename Set::Ints;
  using Values = Chunk<Set>;

  // The processor's own prefetching stops at each page.
  static void prefetch_next_page(const std::byte* at, int bytes) {
    for (int line = 0; line < bytes; line += 64) __builtin_prefetch(at + 4096 + line);
  }

  static Ints running_max(Ints largest, const Values& values) {
    for (const auto& part : values.parts) {
      const Ints magnitudes = std::bit_cast<Ints>(part) & kMagnitudeBits;
      largest = magnitudes > largest ? magnitudes : largest;
    }
    return largest;
  }

  // Calls visit(index, count, values) for each chunk of the pass's values.
  template <class Pass, class Visit>
  static void load_chunks(const Pass pass, const Visit& visit) {
    visit_format<kFloat32, kFloat16, kBFloat16>(pass.dtype, [&]<DType kFrom>(FormatTag<kFrom>) {
      for_each_chunk(pass.count, [&](int64_t index, int64_t count) {
        const std::byte* from = pass.values + index * element_size(kFrom);
        prefetch_next_page(from, kChunkBytes<kFrom>);
        visit(index, count, Values::template load<kFrom>(from, count));
      });
    });
  }

  [[gnu::flatten]] static void find_largest(const FindLargest& pass) {
    Ints largest{};
    load_chunks(pass, [&](int64_t, int64_t, const Values& values) {
      largest = running_max(largest, values);
    });
    *pass.largest = std::max(*pass.largest, Set::largest_lane(largest));
  }

  [[gnu::flatten]] static void encode(const Encode& pass, float scale) {
    visit_format<kFloat8E4M3, kFloat8E5M2>(pass.format, [&]<DType kTo>(FormatTag<kTo>) {
      load_chunks(pass,
                  [=, codes = pass.codes](int64_t index, int64_t count, const Values& values) {
                    values.template store<kTo>(codes + index, scale, count);
                  });
    });
  }

  // Finds the scales of several blocks first, so that no block waits for its own.
  [[gnu::flatten]] static void encode_blocks(const EncodeBlocks& pass) {
    constexpr int kBatch = 32;
    for (int64_t first = 0; first < pass.count; first += kBatch * kBlockLength) {
      EncodeBlocks batch = pass;
      batch.values += first * element_size(pass.dtype);
      batch.count = std::min<int64_t>(kBatch * kBlockLength, pass.count - first);
      batch.blocks += first / kBlockLength * kBlockBytes;
      int32_t scales[kBatch] = {};
      load_chunks(batch, [&](int64_t index, int64_t, const Values& values) {
        scales[index / kBlockLength] = Set::largest_lane(running_max(Ints{}, values));
      });
      float factors[kBatch];
      for (int at = 0; at < kBatch; ++at) {
        scales[at] = E8m0::scale_for(scales[at], batch.round_scale_up);
        factors[at] = E8m0::reciprocal(scales[at]);
      }
      load_chunks(batch, [&](int64_t index, int64_t, const Values& values) {
        const int64_t at = index / kBlockLength;
        values.template store<kFloat8E4M3>(batch.blocks + at * kBlockBytes, factors[at]);
        batch.blocks[at * kBlockBytes + kBlockLength] = static_cast<std::byte>(scales[at]);
      });
    }
  }

  [[gnu::flatten]] static void decode(const Decode& given, int64_t block_stride) {
    const Decode pass = given;
    const auto decode_from = [&]<DType kFrom>(FormatTag<kFrom>) {
      const int64_t step = kFrom == kMxfp8Blocks ? block_stride : kChunkBytes<kFrom>;
      visit_format<kFloat32, kBFloat16>(pass.dtype, [&]<DType kTo>(FormatTag<kTo>) {
        const std::byte* from = pass.codes;
        for_each_chunk(pass.count, [&](int64_t index, int64_t count) {
          prefetch_next_page(from, kChunkBytes<kFrom>);
          Values::template load<kFrom>(from, count)
              .template store<kTo>(pass.values + index * element_size(kTo), kLoadedUnit<kFrom>,
                                   count);
          from += step;
        });
      });
    };
    visit_format<kFloat16, kBFloat16, kFloat8E4M3, kFloat8E5M2, kMxfp8Blocks>(pass.format,
                                                                              decode_from);
  }

  [[gnu::flatten]] static void unscale(float* sums, int64_t count, double factor) {
    for (int64_t at = 0; at < count; ++at) sums[at] = unscaled(sums[at], factor);
  }

  [[gnu::flatten]] static void add_bias(const AddBias& pass) {
    visit_float(pass.dtype, [&]<DType kDType, class Stored>() {
      const auto* bias = reinterpret_cast<const Stored*>(pass.bias);
      const int64_t length = pass.length;
      for (int64_t row = 0; row < pass.rows; ++row) {
        Stored* sums = reinterpret_cast<Stored*>(pass.sums) + row * length;
        for (int64_t at = 0; at < length; ++at) sums[at] = add_stored<kDType>(sums[at], bias[at]);
      }
    });
  }

  [[gnu::flatten]] static void multiply_few_rows(const Gemm& gemm, int64_t out_stride) {
    visit_format<kFloat32, kFloat16, kBFloat16, kFloat8E4M3, kFloat8E5M2, kMxfp8Blocks>(
        gemm.right.dtype,
        [&]<DType kFormat>(FormatTag<kFormat>) { FewRows<Set, kFormat>{gemm, out_stride}.run(); });
  }

 public:
  static constexpr Loops kLoops{Set::kName, find_largest, encode,   encode_blocks,
                                decode,     unscale,      add_bias, multiply_few_rows};
};

}  // namespace funcol::detail::host
