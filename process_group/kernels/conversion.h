#pragma once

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
  };

  constexpr bool changes() const { return from != to || share != Share::kWhole; }

  DType from = DType::kUInt8;
  DType to = DType::kUInt8;
  Share share = Share::kWhole;
  int32_t divisor = 1;
};

}  // namespace funcol::detail
