#include <immintrin.h>

#include "host/loop_bodies.h"

namespace funcol::detail::host {
namespace {

struct Avx2 {
  static constexpr char kName[] = "AVX2";
  static constexpr int kLanes = 8;
  using Floats [[gnu::vector_size(32)]] = float;
  using Ints [[gnu::vector_size(32)]] = int32_t;
  using Shorts [[gnu::vector_size(32)]] = uint16_t;

  static __m128i load_half(const std::byte* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }
  template <class Vector>
  static __m128i half_of(Vector vector, int half) {
    const auto bits = std::bit_cast<__m256i>(vector);
    return half == 0 ? _mm256_castsi256_si128(bits) : _mm256_extracti128_si256(bits, 1);
  }

  static Floats load_float16(const std::byte* from) { return _mm256_cvtph_ps(load_half(from)); }
  static Floats load_bfloat16(const std::byte* from) {
    return std::bit_cast<Floats>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_half(from)), 16));
  }
  static Shorts load_signed_bytes(const std::byte* from) {
    return std::bit_cast<Shorts>(_mm256_cvtepi8_epi16(load_half(from)));
  }
  static Floats half_of_float16(Shorts halves, int half) {
    return _mm256_cvtph_ps(half_of(halves, half));
  }
  static Shorts as_float16(Floats low, Floats high) {
    return std::bit_cast<Shorts>(_mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                                                  _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT)));
  }
  static void store_bytes(std::byte* to, Shorts values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_packus_epi16(half_of(values, 0), half_of(values, 1)));
  }
  static void store_bfloat16(std::byte* to, Floats values) {
    const Ints upper = std::bit_cast<Ints>(values) >> 16;
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_packs_epi32(half_of(upper, 0), half_of(upper, 1)));
  }
  static int32_t largest_lane(Ints values) {
    __m128i most = _mm_max_epi32(half_of(values, 0), half_of(values, 1));
    most = _mm_max_epi32(most, _mm_srli_si128(most, 8));
    return _mm_cvtsi128_si32(_mm_max_epi32(most, _mm_srli_si128(most, 4)));
  }
  static float sum_of_lanes(Floats values) {
    const __m128 sums = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
};

}  // namespace

constinit const Loops kAvx2Loops = LoopBodies<Avx2>::kLoops;

}  // namespace funcol::detail::host
