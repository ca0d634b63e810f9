// Sums and averages of 16-bit floats in AVX2, which compilers do not find by themselves.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "funcol/process_group/enums.h"

namespace funcol::detail {

// Does the work of `fold` except for a tail of under 32 bytes, and returns the bytes folded.
int64_t sum_halves_avx2(DType dtype, bool averages, absl::Span<const std::byte* const> terms,
                        std::byte* out, int64_t bytes);

}  // namespace funcol::detail
