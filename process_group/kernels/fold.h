#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "funcol/process_group/enums.h"

// Compiles a function for InstructionSet::kAvx2, along with everything that the function calls.
#if defined(__x86_64__)
#define FUNCOL_AVX2 [[gnu::target("avx2,f16c"), gnu::flatten]]
#else
#define FUNCOL_AVX2
#endif

namespace funcol::detail {

// The inputs of a fold, in rank order.
using Terms = absl::Span<const std::byte* const>;

enum class InstructionSet { kBaseline, kAvx2 };

// The widest instruction set that this processor has.
InstructionSet best_instruction_set();

// Folds `bytes` of each term into `out`, left to right. An element's bits depend on its terms
// alone, whatever its position and the instruction set. `out` may be one of the terms, and the pair
// of `dtype` and `op` has passed check_reduction.
void fold(DType dtype, ReduceOp op, Terms terms, std::byte* out, int64_t bytes,
          InstructionSet instructions = best_instruction_set());

}  // namespace funcol::detail
