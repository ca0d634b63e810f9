#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/conversion.h"

namespace funcol::detail {

// Converts `count` contiguous elements of host memory. `in` and `out` do not overlap.
void convert(const Conversion& conversion, const std::byte* in, std::byte* out, int64_t count);

}  // namespace funcol::detail
