#include "kernels/fold.h"

#include <algorithm>
#include <type_traits>

#include "kernels/fold_rules.h"
#include "kernels/half_sums.h"
#include "kernels/standard_arithmetic.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

// `out` either overlaps no term or is exactly a term, so iterations are independent.
#if defined(__clang__)
#define FUNCOL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define FUNCOL_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace funcol::detail {
namespace {

using Terms = absl::Span<const std::byte* const>;

// Elements that are folded at a time, in an accumulator that stays in the first-level cache.
constexpr int64_t kBlock = 512;

template <class Format, ReduceOp kOp>
struct Kernel {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;

  static void run(Terms terms, std::byte* result, int64_t from, int64_t bytes) {
    const int64_t count = (bytes - from) / static_cast<int64_t>(sizeof(Stored));
    const auto size = static_cast<int>(terms.size());
    const auto term = [&](int index) {
      return reinterpret_cast<const Stored*>(terms[index] + from);
    };
    auto* out = reinterpret_cast<Stored*>(result + from);
    if (size == 2) {
      const Stored* left = term(0);
      const Stored* right = term(1);
      FUNCOL_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) {
        const Wide folded = combine<kOp>(Format::widen(left[i]), Format::widen(right[i]));
        out[i] = Format::narrow(conclude<kOp>(folded, 2));
      }
      return;
    }
    for (int64_t at = 0; at < count; at += kBlock) {
      const int64_t length = std::min(kBlock, count - at);
      Wide folded[kBlock];
      const Stored* first = term(0) + at;
      for (int64_t i = 0; i < length; ++i) folded[i] = Format::widen(first[i]);
      for (int index = 1; index < size; ++index) {
        const Stored* next = term(index) + at;
        for (int64_t i = 0; i < length; ++i) {
          folded[i] = combine<kOp>(folded[i], Format::widen(next[i]));
        }
      }
      for (int64_t i = 0; i < length; ++i) {
        out[at + i] = Format::narrow(conclude<kOp>(folded[i], size));
      }
    }
  }
};

struct Baseline {
  template <class Format, ReduceOp kOp>
  static void run(Terms terms, std::byte* out, int64_t bytes) {
    Kernel<Format, kOp>::run(terms, out, 0, bytes);
  }
};

#if defined(__x86_64__)
struct Avx2 {
  // `flatten` inlines the kernel, so that its loops are compiled for AVX2.
  template <class Format, ReduceOp kOp>
  [[gnu::target("avx2,f16c"), gnu::flatten]] static void run(Terms terms, std::byte* out,
                                                             int64_t bytes) {
    constexpr bool kFloat16 = std::is_same_v<Format, FormatOf<Float16>>;
    if constexpr ((kFloat16 || std::is_same_v<Format, FormatOf<BFloat16>>) &&
                  (kOp == ReduceOp::kSum || kOp == ReduceOp::kAvg)) {
      const int64_t done = sum_halves_avx2(kFloat16 ? DType::kFloat16 : DType::kBFloat16,
                                           kOp == ReduceOp::kAvg, terms, out, bytes);
      Kernel<Format, kOp>::run(terms, out, done, bytes);
    } else if constexpr (kFloat16) {
      run_float16<kOp>(terms, out, bytes);
    } else {
      Kernel<Format, kOp>::run(terms, out, 0, bytes);
    }
  }

  // Compilers do not find the conversion instructions by themselves.
  template <ReduceOp kOp>
  [[gnu::target("avx2,f16c")]] static void run_float16(Terms terms, std::byte* result,
                                                       int64_t bytes) {
    const auto size = static_cast<int>(terms.size());
    auto* out = reinterpret_cast<uint16_t*>(result);
    for (int64_t at = 0; at < bytes / 2; at += kBlock) {
      const int64_t length = std::min(kBlock, bytes / 2 - at);
      float folded[kBlock];
      float next[kBlock];
      widen(reinterpret_cast<const uint16_t*>(terms[0]) + at, folded, length);
      for (int index = 1; index < size; ++index) {
        widen(reinterpret_cast<const uint16_t*>(terms[index]) + at, next, length);
        for (int64_t i = 0; i < length; ++i) folded[i] = combine<kOp>(folded[i], next[i]);
      }
      for (int64_t i = 0; i < length; ++i) {
        folded[i] = FormatOf<float>::narrow(folded[i]);
      }
      narrow(folded, out + at, length);
    }
  }

  [[gnu::target("avx2,f16c")]] static void widen(const uint16_t* in, float* out, int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
    }
    for (; i < count; ++i) out[i] = _cvtsh_ss(in[i]);
  }

  [[gnu::target("avx2,f16c")]] static void narrow(const float* in, uint16_t* out, int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
    }
    for (; i < count; ++i) out[i] = narrow_float16(in[i]);
  }
};
#else
using Avx2 = Baseline;
#endif

template <class Isa>
struct Run {
  template <class Format, ReduceOp kOp>
  void apply() const {
    Isa::template run<Format, kOp>(terms, out, bytes);
  }

  Terms terms;
  std::byte* out;
  int64_t bytes;
};

}  // namespace

InstructionSet best_instruction_set() {
#if defined(__x86_64__)
  static const bool avx2 = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) != 0 &&
           (c & bit_F16C) != 0;
  }();
  if (avx2) return InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

void fold(DType dtype, ReduceOp op, absl::Span<const std::byte* const> terms, std::byte* out,
          int64_t bytes, InstructionSet instructions) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  if (instructions == InstructionSet::kAvx2) {
    with_fold_rule(dtype, op, Run<Avx2>{terms, out, bytes});
  } else {
    with_fold_rule(dtype, op, Run<Baseline>{terms, out, bytes});
  }
}

}  // namespace funcol::detail
