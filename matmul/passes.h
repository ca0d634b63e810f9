// The passes over memory that come before and after a product. The host and a GPU take the same
// structs, and give the same bits. Each array is contiguous, and on a GPU starts at a multiple of
// 16 bytes. `values` are float32, float16 or bfloat16.
#pragma once

#include <cstddef>
#include <cstdint>

#include "float8_format.h"

namespace funcol::detail {

// Raises `*largest` to the bits of the largest magnitude.
struct FindLargest {
  static constexpr char kKernel[] = "funcol_find_largest";

  const std::byte* values;
  DType dtype;
  int64_t count;
  int32_t* largest;
};

// What a tensor was multiplied by to give its codes.
struct StoredScale {
  // First, since cuBLASLt reads it, and needs it aligned.
  float reciprocal;
  float value;
};

// Makes `*scale` from `*largest`, and then the codes.
struct Encode {
  static constexpr char kKernel[] = "funcol_encode";

  const std::byte* values;
  DType dtype;
  int64_t count;
  const int32_t* largest;
  DType format;
  std::byte* codes;
  StoredScale* scale;
};

struct EncodeBlocks {
  static constexpr char kKernel[] = "funcol_encode_blocks";

  const std::byte* values;
  DType dtype;
  // A multiple of kBlockLength.
  int64_t count;
  bool round_scale_up;
  std::byte* blocks;
};

// Gives `count` values of float32 or bfloat16, from float8 or from kMxfp8Blocks.
struct Decode {
  static constexpr char kKernel[] = "funcol_decode";

  const std::byte* codes;
  DType format;
  int64_t count;
  std::byte* values;
  DType dtype;
};

// Divides float32 sums in place by `known`, and by each of `stored` that is not null. It works in
// float64, in which no product of two scales overflows.
struct Unscale {
  static constexpr char kKernel[] = "funcol_unscale";

  float* sums;
  int64_t count;
  double known;
  const StoredScale* stored[2];
};

// A zero stays, since what a grouped product leaves out is zero even if a scale is NaN.
FUNCOL_ANY_DEVICE float unscaled(float sum, double factor) {
  return sum == 0 ? sum : static_cast<float>(sum * factor);
}

// Adds `bias` in place to each of `rows` runs of `length` floats of any dtype.
struct AddBias {
  static constexpr char kKernel[] = "funcol_add_bias";

  std::byte* sums;
  DType dtype;
  int64_t rows;
  int64_t length;
  const std::byte* bias;
};

struct FillOnes {
  static constexpr char kKernel[] = "funcol_fill_ones";

  float* ones;
  int64_t count;
};

// The sum of two floats of one dtype, given as they are stored.
template <DType kDType, class Stored>
FUNCOL_ANY_DEVICE Stored add_stored(Stored left, Stored right) {
  if constexpr (kDType == DType::kFloat16) {
    return narrow_float16(widen_float16(left) + widen_float16(right));
  } else if constexpr (kDType == DType::kBFloat16) {
    return narrow_bfloat16(widen_bfloat16(left) + widen_bfloat16(right));
  } else {
    return left + right;
  }
}

// Calls visit.operator()<kDType, Stored>() for a float of 16 bits or more.
template <class Visit>
FUNCOL_ANY_DEVICE void visit_float(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat16) return visit.template operator()<DType::kFloat16, uint16_t>();
  if (dtype == DType::kBFloat16) return visit.template operator()<DType::kBFloat16, uint16_t>();
  if (dtype == DType::kFloat32) return visit.template operator()<DType::kFloat32, float>();
  visit.template operator()<DType::kFloat64, double>();
}

}  // namespace funcol::detail
