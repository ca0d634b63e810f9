// The loops for any processor, and the choice among all.
#include "host/loops.h"

#include <vector>

#include "host/loop_bodies.h"

namespace funcol::detail::host {
namespace {

struct Baseline {
  static constexpr char kName[] = "baseline";
  static constexpr int kLanes = 4;
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = int32_t;
  using Shorts [[gnu::vector_size(16)]] = uint16_t;

  template <class Vector, class Stored, class Widen>
  static Vector load_each(const void* from, Widen widen) {
    Stored stored[sizeof(Vector) / sizeof(Vector{}[0])];
    std::memcpy(stored, from, sizeof stored);
    Vector loaded{};
    for (size_t lane = 0; lane < std::size(stored); ++lane) loaded[lane] = widen(stored[lane]);
    return loaded;
  }

  static Floats load_float16(const std::byte* from) {
    return load_each<Floats, uint16_t>(from, widen_float16);
  }
  static Floats load_bfloat16(const std::byte* from) {
    return load_each<Floats, uint16_t>(from, widen_bfloat16);
  }
  static Shorts load_signed_bytes(const std::byte* from) {
    return load_each<Shorts, int8_t>(from, [](int8_t byte) { return static_cast<uint16_t>(byte); });
  }
  static Floats half_of_float16(Shorts halves, int half) {
    return load_float16(reinterpret_cast<const std::byte*>(&halves) + half * sizeof halves / 2);
  }
  static Shorts as_float16(Floats low, Floats high) {
    const Floats both[] = {low, high};
    return load_each<Shorts, float>(both, narrow_float16);
  }
  static void store_bytes(std::byte* to, Shorts values) {
    for (int lane = 0; lane < 2 * kLanes; ++lane) to[lane] = static_cast<std::byte>(values[lane]);
  }
  static void store_bfloat16(std::byte* to, Floats values) {
    uint16_t stored[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      stored[lane] = std::bit_cast<Ints>(values)[lane] >> 16;
    std::memcpy(to, stored, sizeof stored);
  }
  static int32_t largest_lane(Ints values) {
    return std::max({values[0], values[1], values[2], values[3]});
  }
  static float sum_of_lanes(Floats values) {
    return (values[0] + values[2]) + (values[1] + values[3]);
  }
};

}  // namespace

constinit const Loops kBaselineLoops = LoopBodies<Baseline>::kLoops;

absl::Span<const Loops* const> runnable_loops() {
  static const auto& runnable = *[] {
    auto* found = new std::vector<const Loops*>;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw")) found->push_back(&kAvx512Loops);
    // Every processor with both also has F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      found->push_back(&kAvx2Loops);
#endif
    found->push_back(&kBaselineLoops);
    return found;
  }();
  return runnable;
}

}  // namespace funcol::detail::host
