// The host's vector loops, which are compiled once for each instruction set. Each runs on the
// calling thread.
#pragma once

#include <absl/types/span.h>

#include <cstddef>
#include <cstdint>

#include "gemm.h"
#include "passes.h"

namespace funcol::detail::host {

struct Loops {
  const char* instructions;

  void (*find_largest)(const FindLargest& pass);
  // Reads neither `pass.largest` nor `pass.scale`.
  void (*encode)(const Encode& pass, float scale);
  void (*encode_blocks)(const EncodeBlocks& pass);
  // The codes may also be 16-bit floats. Blocks are `block_stride` bytes apart.
  void (*decode)(const Decode& pass, int64_t block_stride);
  void (*unscale)(float* sums, int64_t count, double factor);
  void (*add_bias)(const AddBias& pass);
  // One matrix, whose `left` is float32 in rows. The rows of `out` are `out_stride` floats apart.
  void (*multiply_few_rows)(const Gemm& gemm, int64_t out_stride);
};

// Those that this processor can run, the fastest first.
absl::Span<const Loops* const> runnable_loops();

extern const Loops kBaselineLoops;
extern const Loops kAvx2Loops;
extern const Loops kAvx512Loops;

}  // namespace funcol::detail::host
