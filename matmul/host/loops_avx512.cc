// GCC 12 warns of the undefined vectors that its own intrinsics pass.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <immintrin.h>

#include "host/loop_bodies.h"

namespace funcol::detail::host {
namespace {

struct Avx512 {
  static constexpr char kName[] = "AVX-512";
  static constexpr int kLanes = 16;
  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = int32_t;
  using Shorts [[gnu::vector_size(64)]] = uint16_t;

  static __m256i load_half(const std::byte* from) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  }
  static Floats load_float16(const std::byte* from) { return _mm512_cvtph_ps(load_half(from)); }
  static Floats load_bfloat16(const std::byte* from) {
    return std::bit_cast<Floats>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_half(from)), 16));
  }
  static Shorts load_signed_bytes(const std::byte* from) {
    return std::bit_cast<Shorts>(_mm512_cvtepi8_epi16(load_half(from)));
  }
  static Floats half_of_float16(Shorts halves, int half) {
    const auto bits = std::bit_cast<__m512i>(halves);
    return _mm512_cvtph_ps(half == 0 ? _mm512_castsi512_si256(bits)
                                     : _mm512_extracti64x4_epi64(bits, 1));
  }
  static Shorts as_float16(Floats low, Floats high) {
    const __m512i first = _mm512_castsi256_si512(_mm512_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
    return std::bit_cast<Shorts>(
        _mm512_inserti64x4(first, _mm512_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT), 1));
  }
  static void store_bytes(std::byte* to, Shorts values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm512_cvtepi16_epi8(std::bit_cast<__m512i>(values)));
  }
  static void store_bfloat16(std::byte* to, Floats values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(_mm512_srli_epi32(
                                                            std::bit_cast<__m512i>(values), 16)));
  }
  static int32_t largest_lane(Ints values) {
    return _mm512_reduce_max_epi32(std::bit_cast<__m512i>(values));
  }
  static float sum_of_lanes(Floats values) { return _mm512_reduce_add_ps(values); }
};

}  // namespace

constinit const Loops kAvx512Loops = LoopBodies<Avx512>::kLoops;

}  // namespace funcol::detail::host
