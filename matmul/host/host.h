// Products and passes on the host, on OpenMP's threads.
#pragma once

#include <absl/status/status.h>

#include "gemm.h"
#include "passes.h"

namespace funcol::detail::host {

// Up to this many rows, a product is bound by reading its right side, and our own loops do that
// faster than a library.
inline constexpr int64_t kFewRows = 4;

// Whether oneDNN has bfloat16 products that are fast and right on this processor.
bool has_bfloat16_products();

// `left` is float64, float32, or bfloat16 if has_bfloat16_products. If `right` has the same dtype,
// `out` may too. Otherwise `out` is float32, and `right` is anything whose values left's dtype
// holds, float8 and blocks included.
absl::Status multiply(const Gemm& gemm);

void run(const FindLargest& pass);
void run(const Encode& pass);
void run(const EncodeBlocks& pass);
void run(const Decode& pass);
void run(const Unscale& pass);
void run(const AddBias& pass);
void run(const FillOnes& pass);

}  // namespace funcol::detail::host
