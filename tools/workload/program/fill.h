// An input's values. Saved cases depend on the fill rules, so add rules but never change any.
#pragma once

#include <cstdint>

#include "workload/array.h"
#include "workload/program/program.h"

namespace funcol::tools {

// Output number `index`, from 0, of the SplitMix64 generator started at `seed`.
constexpr uint64_t split_mix(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Up to this many terms of kAddends sum exactly, and of kFactors multiply exactly, in any order and
// in every float dtype. So do as many float16 terms of kLarge, in a float32 sum.
inline constexpr int kMostExactTerms = 14;

Array filled(DType dtype, const Shape& shape, Fill fill, uint32_t seed);

// Whether an input's `corrupt` takes effect.
enum class Damage { kIgnored, kApplied };

// The values in the input's stored shape.
Array stored_values(const Input& input, Damage damage);
// The values in the input's full shape, repeated along an expanded dim.
Array input_values(const Input& input, Damage damage);

}  // namespace funcol::tools
