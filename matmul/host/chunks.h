// Loads and stores 32 elements of any format, as vectors of float32.
//
// `Set` is an instruction set. It has kLanes; the vectors Floats and Ints, of that many elements,
// and Shorts, of twice as many; and these conversions:
//   Floats load_float16(const std::byte*)       Floats load_bfloat16(const std::byte*)
//   Shorts load_signed_bytes(const std::byte*)  void store_bytes(std::byte*, Ints)
//   void store_bfloat16(std::byte*, Floats), which truncates
//   Floats half_of_float16(Shorts, int half)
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
    for (int part = 0; part < kParts; ++part) {
      std::byte* at = to + part * Set::kLanes * element_size(kFormat);
      const Floats values = parts[part] * scale;
      using Ints = typename Set::Ints;
      if constexpr (kFormat == DType::kFloat8E4M3) Set::store_bytes(at, E4m3::narrow<Ints>(values));
      if constexpr (kFormat == DType::kFloat8E5M2) Set::store_bytes(at, E5m2::narrow<Ints>(values));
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
};

}  // namespace funcol::detail::host
