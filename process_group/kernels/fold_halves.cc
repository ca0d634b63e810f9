#include "kernels/fold_halves.h"

#include "kernels/fold_rules.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace funcol::detail {

#if defined(__x86_64__)
namespace {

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

// `kTerms` is the number of terms, or 0 if that is known only at run time.
template <class Lanes, ReduceOp kOp, int kTerms>
FUNCOL_AVX2 void fold_lanes(Terms terms, std::byte* out, int64_t bytes) {
  const auto count = kTerms > 0 ? kTerms : static_cast<int>(terms.size());
  const __m256 divisor = _mm256_set1_ps(static_cast<float>(count));
  const std::byte* const first = terms.front();
  const std::byte* const last = terms.back();
  for (int64_t at = 0; at < bytes; at += kStep) {
    Floats total = Lanes::widen(first + at);
    for (int index = 1; index < count; ++index) {
      const Floats next = Lanes::widen((kTerms == 2 ? last : terms[index]) + at);
      total = {combine_lanes<kOp>(total.first, next.first),
               combine_lanes<kOp>(total.second, next.second)};
    }
    if (kOp == ReduceOp::kAvg) total = {total.first / divisor, total.second / divisor};
    const __m256i bits = Lanes::narrow(total);
    const __m256i is_nan = _mm256_cmpgt_epi16(_mm256_and_si256(bits, _mm256_set1_epi16(0x7fff)),
                                              _mm256_set1_epi16(Lanes::kInfinity));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at),
                        _mm256_blendv_epi8(bits, _mm256_set1_epi16(Lanes::kNan), is_nan));
  }
}

}  // namespace

int64_t fold_halves_avx2(DType dtype, ReduceOp op, Terms terms, std::byte* out, int64_t bytes) {
  using enum ReduceOp;
  bytes -= bytes % kStep;
  const auto run = [&]<class Lanes, ReduceOp kOp>(Lanes, OpTag<kOp>) {
    (terms.size() == 2 ? fold_lanes<Lanes, kOp, 2> : fold_lanes<Lanes, kOp, 0>)(terms, out, bytes);
  };
  if (dtype == DType::kBFloat16) {
    visit_op<BFloat16Lanes, kSum, kAvg, kProduct, kMin, kMax>(op, run);
  } else {
    visit_op<Float16Lanes, kSum, kAvg, kProduct, kMin, kMax>(op, run);
  }
  return bytes;
}
#else
int64_t fold_halves_avx2(DType, ReduceOp, Terms, std::byte*, int64_t) { return 0; }
#endif

}  // namespace funcol::detail
