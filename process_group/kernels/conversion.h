#pragma once

#include <cstddef>
#include <cstdint>

#include "funcol/process_group/enums.h"

namespace funcol::detail {

// What a copy does to each element that it reads: a cast, and then the part of the value that one
// term of a reduction takes. The dtypes differ only if both are floats of 16 bits or more.
struct Conversion {
  enum class Share : uint8_t {
    kWhole,
    kQuotient,
    // For the first term of an integer sum, so that the terms add up to the value exactly.
    kQuotientAndRemainder,
    kZero,
    kOne,
    // Times `factor`, for floats and complex numbers.
    kScaled,
  };

  constexpr bool changes() const { return from != to || share != Share::kWhole; }

  DType from = DType::kUInt8;
  DType to = DType::kUInt8;
  Share share = Share::kWhole;
  int32_t divisor = 1;
  double factor = 1;
};

// Converts `count` contiguous elements of host memory. `in` and `out` do not overlap.
void convert(const Conversion& conversion, const std::byte* in, std::byte* out, int64_t count);

}  // namespace funcol::detail
