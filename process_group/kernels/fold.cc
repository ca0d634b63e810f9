#include "kernels/fold.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/standard_arithmetic.h"
#include "kernels/fold_rules.h"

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

template <class Format, ReduceOp kOp>
void fold_elements(Terms terms, std::byte* result, int64_t bytes) {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;
  // Elements that are folded at a time, in an accumulator that stays in the first-level cache.
  constexpr int64_t kBlock = 1024;
  const int64_t count = bytes / static_cast<int64_t>(sizeof(Stored));
  const auto size = static_cast<int>(terms.size());
  const auto term = [&](int index) { return reinterpret_cast<const Stored*>(terms[index]); };
  auto* out = reinterpret_cast<Stored*>(result);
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
    // Two terms in each pass halve the accumulator's traffic, and keep more loads in flight.
    int index = 1;
    for (; index + 1 < size; index += 2) {
      const Stored* next = term(index) + at;
      const Stored* after = term(index + 1) + at;
      for (int64_t i = 0; i < length; ++i) {
        folded[i] =
            combine<kOp>(combine<kOp>(folded[i], Format::widen(next[i])), Format::widen(after[i]));
      }
    }
    if (index < size) {
      const Stored* last = term(index) + at;
      FUNCOL_INDEPENDENT
      for (int64_t i = 0; i < length; ++i) {
        const Wide all = combine<kOp>(folded[i], Format::widen(last[i]));
        out[at + i] = Format::narrow(conclude<kOp>(all, size));
      }
      continue;
    }
    for (int64_t i = 0; i < length; ++i) {
      out[at + i] = Format::narrow(conclude<kOp>(folded[i], size));
    }
  }
}

#if defined(__x86_64__)
// Compilers do not find AVX2's instructions for 16-bit floats by themselves, so these folds are
// written out, in steps of one vector.
constexpr int64_t kStep = sizeof(__m256i);

// Sixteen elements as floats, in an order of the format's choosing.
struct Floats {
  __m256 first;
  __m256 second;
};

struct BFloat16Lanes {
  static constexpr int16_t kInfinity = 0x7f80;
  static constexpr int16_t kNan = 0x7fc0;

  // Splits into the even elements and the odd elements, which needs no shuffle.
  FUNCOL_AVX2 static Floats widen(const std::byte* in) {
    const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in));
    return {_mm256_castsi256_ps(_mm256_slli_epi32(bits, 16)),
            _mm256_castsi256_ps(_mm256_and_si256(bits, _mm256_set1_epi32(-0x10000)))};
  }

  // A NaN that came from this format has no low bits, and so is never rounded.
  FUNCOL_AVX2 static __m256i narrow(Floats values) {
    const __m256i even = _mm256_castps_si256(values.first);
    const __m256i odd = _mm256_castps_si256(values.second);
    const __m256i kept = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa);
    const __m256i lost = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa);
    // Rounds to even: the carry is the top bit of (lost + 0x7fff + the last kept bit) / 2.
    const __m256i bias =
        _mm256_or_si256(_mm256_and_si256(kept, _mm256_set1_epi16(1)), _mm256_set1_epi16(0x7ffe));
    return _mm256_add_epi16(kept, _mm256_srli_epi16(_mm256_avg_epu16(lost, bias), 15));
  }
};

struct Float16Lanes {
  static constexpr int16_t kInfinity = 0x7c00;
  static constexpr int16_t kNan = 0x7e00;

  FUNCOL_AVX2 static Floats widen(const std::byte* in) {
    const auto* halves = reinterpret_cast<const __m128i*>(in);
    return {_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
  }

  FUNCOL_AVX2 static __m256i narrow(Floats values) {
    return _mm256_set_m128i(_mm256_cvtps_ph(values.second, _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(values.first, _MM_FROUND_TO_NEAREST_INT));
  }
};

// `combine`, for eight floats.
template <ReduceOp kOp>
FUNCOL_AVX2 __m256 combine_lanes(__m256 left, __m256 right) {
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    // Both instructions give their second operand after a tie or a NaN.
    const __m256 best =
        kOp == ReduceOp::kMin ? _mm256_min_ps(right, left) : _mm256_max_ps(right, left);
    return _mm256_blendv_ps(best, right, _mm256_cmp_ps(right, right, _CMP_UNORD_Q));
  }
  return kOp == ReduceOp::kProduct ? left * right : left + right;
}

// Reads only `bytes`, and pads the step with zeros.
template <class Lanes>
FUNCOL_AVX2 Floats widen_step(const std::byte* in, int64_t bytes) {
  if (bytes == kStep) return Lanes::widen(in);
  std::byte padded[kStep] = {};
  std::memcpy(padded, in, bytes);
  return Lanes::widen(padded);
}

// Folds the `bytes` that start at `at`, which are at most a step.
template <class Lanes, ReduceOp kOp>
FUNCOL_AVX2 void fold_step(Terms terms, std::byte* out, int64_t at, int64_t bytes) {
  Floats total = widen_step<Lanes>(terms[0] + at, bytes);
  for (const std::byte* term : terms.subspan(1)) {
    const Floats next = widen_step<Lanes>(term + at, bytes);
    total = {combine_lanes<kOp>(total.first, next.first),
             combine_lanes<kOp>(total.second, next.second)};
  }
  const __m256 divisor = _mm256_set1_ps(static_cast<float>(terms.size()));
  if (kOp == ReduceOp::kAvg) total = {total.first / divisor, total.second / divisor};
  const __m256i bits = Lanes::narrow(total);
  const __m256i is_nan = _mm256_cmpgt_epi16(_mm256_and_si256(bits, _mm256_set1_epi16(0x7fff)),
                                            _mm256_set1_epi16(Lanes::kInfinity));
  const __m256i folded = _mm256_blendv_epi8(bits, _mm256_set1_epi16(Lanes::kNan), is_nan);
  if (bytes == kStep) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), folded);
  std::memcpy(out + at, &folded, bytes);
}

template <class Lanes, ReduceOp kOp>
FUNCOL_AVX2 void fold_steps(Terms terms, std::byte* out, int64_t bytes) {
  const int64_t whole = bytes & -kStep;
  for (int64_t at = 0; at < whole; at += kStep) fold_step<Lanes, kOp>(terms, out, at, kStep);
  if (whole < bytes) fold_step<Lanes, kOp>(terms, out, whole, bytes & (kStep - 1));
}

template <class Format, ReduceOp kOp>
FUNCOL_AVX2 void fold_avx2(Terms terms, std::byte* out, int64_t bytes) {
  constexpr bool kFloat16 = std::is_same_v<Format, FormatOf<Float16>>;
  if constexpr (kFloat16 || std::is_same_v<Format, FormatOf<BFloat16>>) {
    using Lanes = std::conditional_t<kFloat16, Float16Lanes, BFloat16Lanes>;
    if (terms.size() != 2) return fold_steps<Lanes, kOp>(terms, out, bytes);
    // No store can alias a local copy, so the two pointers stay in registers.
    fold_steps<Lanes, kOp>({terms[0], terms[1]}, out, bytes);
  } else {
    fold_elements<Format, kOp>(terms, out, bytes);
  }
}
#endif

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

void fold(DType dtype, ReduceOp op, Terms terms, std::byte* out, int64_t bytes,
          [[maybe_unused]] InstructionSet instructions) {
  const StandardArithmetic arithmetic;
  visit_fold_rule(folded_dtype(dtype, op), op, [&]<class Format, ReduceOp kOp>(Format, OpTag<kOp>) {
#if defined(__x86_64__)
    if (instructions == InstructionSet::kAvx2) return fold_avx2<Format, kOp>(terms, out, bytes);
#endif
    fold_elements<Format, kOp>(terms, out, bytes);
  });
}

}  // namespace funcol::detail
