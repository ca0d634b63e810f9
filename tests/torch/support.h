#pragma once

#include <ATen/ops/arange.h>
#include <absl/functional/function_ref.h>

#include "funcol/torch/conversion.h"
// c10 has a CHECK of its own.
#undef CHECK
#include "support/array.h"
#include "support/catch.h"

namespace funcol::test {

// Whole numbers from `first` on, as float64, so that sums are exact.
inline at::Tensor counting(at::IntArrayRef shape, int first = 0) {
  return at::arange(c10::multiply_integers(shape), at::kDouble).add(first).reshape(shape).clone();
}

inline absl::Status thrown_by(absl::FunctionRef<void()> body) {
  try {
    body();
  } catch (const libtorch::Error& error) {
    return error.status();
  }
  return absl::OkStatus();
}

}  // namespace funcol::test
