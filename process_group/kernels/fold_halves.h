// Folds of 16-bit floats in AVX2, whose instructions compilers do not find by themselves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/fold.h"

namespace funcol::detail {

// Does the work of `fold` except for a tail, and returns the bytes folded. The tail is under 32
// bytes on x86-64, and is everything elsewhere.
int64_t fold_halves_avx2(DType dtype, ReduceOp op, Terms terms, std::byte* out, int64_t bytes);

}  // namespace funcol::detail
