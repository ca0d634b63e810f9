// Loads and stores 32 elements of any format, as vectors of float32.
//
// `Set` is an instruction set. It has kLanes; the vectors Floats and Ints, of that many elements,
// and Shorts, of twice as many; and these conversions:
//   Floats load_float16(const std::byte*)       Floats load_bfloat16(const std::byte*)
//   Shorts load_signed_bytes(const std::byte*)  void store_bytes(std::byte*, Shorts)
//   Floats half_of_float16(Shorts, int half)    Shorts as_float16(Floats low, Floats high)
//   void store_bfloat16(std::byte*, Floats), which truncates
// It also has kName, largest_lane(Ints) and sum_of_lanes(Floats).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "float8_format.h"

namespace funcol::detail::host {

inline constexpr int kChunk = kBlockLength;

inline constexpr std::array<float, 256> kBlockScales = [] {
  std::array<float, 256> scales{};
  for (int code = 0; code < 256; ++code) scales[code] = E8m0::widen(code);
  return scales;
}();

// Calls step(index, count) for each chunk. The short one is apart, so that the loop has no calls.
template <class Step>
void for_each_chunk(int64_t length, const Step& step) {
  int64_t index = 0;
  for (; index + kChunk <= length; index += kChunk) step(index, kChunk);
  if (index < length) step(index, length - index);
}

template <DType kFormat>
struct FormatTag {};

// Calls visit(FormatTag<format>{}), if `format` is among kFormats.
template <DType... kFormats, class Visit>
void visit_format(DType format, const Visit& visit) {
  ((format == kFormats ? visit(FormatTag<kFormats>{}) : void()), ...);
}

template <DType kFormat>
inline constexpr int kChunkBytes =
    kFormat == kMxfp8Blocks ? kBlockBytes : kChunk * element_size(kFormat);

// A loaded value times this is the true one.
template <DType kFormat>
inline constexpr float kLoadedUnit =
    kFormat == DType::kFloat8E4M3 || kFormat == kMxfp8Blocks ? kE4m3AsFloat16 : 1;

template <class Set>
struct Chunk {
  using Floats = typename Set::Floats;
  static constexpr int kParts = kChunk / Set::kLanes;

  template <DType kFormat>
  static Chunk load(const std::byte* from) {
    Chunk chunk;
    if constexpr (kFormat == kMxfp8Blocks) {
      chunk = load<DType::kFloat8E4M3>(from);
      const float scale = kBlockScales[std::to_integer<size_t>(from[kBlockLength])];
      for (Floats& part : chunk.parts) part *= scale;
    } else if constexpr (is_float8(kFormat)) {
      for (int part = 0; part < kParts; part += 2) {
        const auto halves = as_float16<kFormat>(Set::load_signed_bytes(from + part * Set::kLanes));
        chunk.parts[part] = Set::half_of_float16(halves, 0);
        chunk.parts[part + 1] = Set::half_of_float16(halves, 1);
      }
    } else {
      for (int part = 0; part < kParts; ++part) {
        const std::byte* at = from + part * Set::kLanes * element_size(kFormat);
        if constexpr (kFormat == DType::kFloat16) chunk.parts[part] = Set::load_float16(at);
        if constexpr (kFormat == DType::kBFloat16) chunk.parts[part] = Set::load_bfloat16(at);
        if constexpr (kFormat == DType::kFloat32)
          std::memcpy(&chunk.parts[part], at, sizeof(Floats));
      }
    }
    return chunk;
  }

  // The first `count` elements, and then zeros. Blocks are always whole.
  template <DType kFormat>
  static Chunk load(const std::byte* from, int64_t count) {
    if (count >= kChunk) [[likely]]
      return load<kFormat>(from);
    std::byte padded[kChunkBytes<kFormat>] = {};
    std::memcpy(padded, from, count * element_size(kFormat));
    return load<kFormat>(padded);
  }

  // Multiplies by `scale` first. As bfloat16, the values must be exact.
  template <DType kFormat>
  void store(std::byte* to, float scale = 1) const {
    for (int part = 0; part < kParts; part += is_float8(kFormat) ? 2 : 1) {
      std::byte* at = to + part * Set::kLanes * element_size(kFormat);
      const Floats values = parts[part] * scale;
      if constexpr (is_float8(kFormat))
        Set::store_bytes(at, codes_of<kFormat>(values, parts[part + 1] * scale));
      if constexpr (kFormat == DType::kBFloat16) Set::store_bfloat16(at, values);
      if constexpr (kFormat == DType::kFloat32) std::memcpy(at, &values, sizeof values);
    }
  }

  template <DType kFormat>
  void store(std::byte* to, float scale, int64_t count) const {
    if (count >= kChunk) [[likely]]
      return store<kFormat>(to, scale);
    std::byte whole[kChunkBytes<kFormat>];
    store<kFormat>(whole, scale);
    std::memcpy(to, whole, count * element_size(kFormat));
  }

  Floats parts[kParts];

 private:
  // What Float8Format::narrow gives, but by way of float16, of which a vector holds twice as many.
  template <DType kFormat>
  static auto codes_of(Floats low, Floats high) {
    // Keeps five bits of the fraction, the last of which tells whether any later one was set. The
    // step to float16 is then exact, so the value is rounded only once.
    const auto shortened = [](Floats values) {
      constexpr int32_t kDropped = (1 << 18) - 1;
      const auto bits = std::bit_cast<typename Set::Ints>(values * (1 / kLoadedUnit<kFormat>));
      return std::bit_cast<Floats>((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
    };
    using Shorts = typename Set::Shorts;
    constexpr bool kIsE4m3 = kFormat == DType::kFloat8E4M3;
    constexpr int kShift = kIsE4m3 ? 7 : 8;
    const Shorts largest = Shorts{} + (kIsE4m3 ? 0x7e << kShift : 0x7b << kShift);
    const Shorts halves = Set::as_float16(shortened(low), shortened(high));
    const Shorts magnitude = halves & 0x7fff;
    const Shorts clamped = magnitude < largest ? magnitude : largest;
    const Shorts rounded =
        (clamped + ((1 << (kShift - 1)) - 1) + (clamped >> kShift & 1)) >> kShift;
    return magnitude > 0x7c00 ? Shorts{} + 0x7f : rounded | (halves >> 8 & 0x80);
  }
};

}  // namespace funcol::detail::host
