#pragma once

#include <absl/status/status.h>

#include "gemm.h"

namespace funcol::detail::host {

// Both sides have one dtype. oneDNN multiplies float32 and bfloat16, and OpenBLAS float64.
absl::Status multiply_in_library(const Gemm& gemm);

}  // namespace funcol::detail::host
