// A product with few rows, which reads its right side once, as it is stored.
#pragma once

#include <algorithm>

#include "gemm.h"
#include "host/chunks.h"

namespace funcol::detail::host {

template <class Set, DType kFormat>
struct FewRows {
  using Floats = typename Set::Floats;
  using Values = Chunk<Set>;
  static constexpr DType kFloat = DType::kFloat32;
  // The columns or rows of the right side that are read together.
  static constexpr int kLines = 4;

  void run() const {
    if (gemm.right.by_columns()) {
      return in_groups(gemm.n, [&]<int kCount>(int64_t column, int64_t row) {
        sum_columns<kCount>(column, row);
      });
    }
    if constexpr (kFormat != kMxfp8Blocks) {
      for (int64_t row = 0; row < gemm.m; ++row) std::fill_n(out(row), gemm.n, 0.0F);
      in_groups(gemm.k,
                [&]<int kCount>(int64_t inner, int64_t row) { add_rows<kCount>(inner, row); });
    }
  }

  // Each group of lines is still in the cache for the left side's later rows.
  template <class Step>
  void in_groups(int64_t lines, const Step& step) const {
    for (int64_t line = 0; line < lines;) {
      const bool is_whole = line + kLines <= lines;
      for (int64_t row = 0; row < gemm.m; ++row) {
        is_whole ? step.template operator()<kLines>(line, row)
                 : step.template operator()<1>(line, row);
      }
      line += is_whole ? kLines : 1;
    }
  }

  // Also starts to fetch the same chunk of a later group, since the processor's own prefetching
  // stops at each page.
  Values load_right(const std::byte* at, int64_t count) const {
    for (int line = 0; line < kChunkBytes<kFormat>; line += 64)
      __builtin_prefetch(at + kLines * line_bytes + line);
    return Values::template load<kFormat>(at, count);
  }

  template <int kCount>
  void sum_columns(int64_t column, int64_t row) const {
    const std::byte* left = gemm.left.from(row, 0).data;
    const std::byte* right = gemm.right.from(0, column).data;
    const int64_t step = kFormat == kMxfp8Blocks ? gemm.right.row_stride : kChunkBytes<kFormat>;
    Floats sums[kCount][2] = {};
    for_each_chunk(gemm.k, [&](int64_t /*index*/, int64_t count) {
      const Values factors = Values::template load<kFloat>(left, count);
#pragma GCC unroll 4
      for (int line = 0; line < kCount; ++line) {
        const Values values = load_right(right + line * line_bytes, count);
        for (int part = 0; part < Values::kParts; ++part) {
          sums[line][part % 2] += values.parts[part] * factors.parts[part];
        }
      }
      left += kChunkBytes<kFloat>;
      right += step;
    });
#pragma GCC unroll 4
    for (int line = 0; line < kCount; ++line) {
      out(row)[column + line] =
          Set::sum_of_lanes(sums[line][0] + sums[line][1]) * kLoadedUnit<kFormat>;
    }
  }

  template <int kCount>
  void add_rows(int64_t inner, int64_t row) const {
    float factors[kCount];
    std::memcpy(factors, gemm.left.from(row, inner).data, sizeof factors);
    for (float& factor : factors) factor *= kLoadedUnit<kFormat>;
    const std::byte* right = gemm.right.from(inner, 0).data;
    auto* to = reinterpret_cast<std::byte*>(out(row));
    for_each_chunk(gemm.n, [&](int64_t /*index*/, int64_t count) {
      Values sums = Values::template load<kFloat>(to, count);
#pragma GCC unroll 4
      for (int line = 0; line < kCount; ++line) {
        const Values values = load_right(right + line * line_bytes, count);
        for (int part = 0; part < Values::kParts; ++part) {
          sums.parts[part] += values.parts[part] * factors[line];
        }
      }
      sums.template store<kFloat>(to, 1, count);
      to += kChunkBytes<kFloat>;
      right += kChunkBytes<kFormat>;
    });
  }

  float* out(int64_t row) const { return reinterpret_cast<float*>(gemm.out) + row * out_stride; }

  Gemm gemm;
  int64_t out_stride;
  int64_t line_bytes = gemm.right.leading_stride() * element_size(kFormat);
};

}  // namespace funcol::detail::host
