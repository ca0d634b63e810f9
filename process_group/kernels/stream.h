// Stores that go past the cache, and so need not read the lines that they overwrite.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/prefetch.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace funcol::detail {

enum class Stores : uint8_t { kCached, kStreaming };

#if defined(__x86_64__)
// A memcpy that also prefetches `ahead` bytes beyond what it reads. `end_streaming` must follow.
inline void stream_bytes(std::byte* out, const std::byte* in, int64_t bytes, int64_t ahead = 0) {
  constexpr int64_t kLine = 64;
  auto at = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(out) % kLine);
  if (at > bytes) at = bytes;
  if (at > 0) std::memcpy(out, in, at);
  for (; at + kLine <= bytes; at += kLine) {
    prefetch_beyond(in + at, ahead);
    for (int64_t part = at; part < at + kLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + part)));
    }
  }
  if (at < bytes) std::memcpy(out + at, in + at, bytes - at);
}

// Orders streaming stores before the atomic that publishes them, which a release alone does not.
inline void end_streaming() { _mm_sfence(); }
#else
inline void stream_bytes(std::byte* out, const std::byte* in, int64_t bytes,
                         int64_t /*ahead*/ = 0) {
  std::memcpy(out, in, bytes);
}
inline void end_streaming() {}
#endif

}  // namespace funcol::detail
