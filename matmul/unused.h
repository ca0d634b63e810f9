#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>

#include "funcol/tensor.h"

namespace funcol::detail {

// `tensor` with zeros at the indices of its first dim that are not `used`. The tensor is copied
// only if some index is unused, and keeps its wrapper.
absl::StatusOr<Tensor> zero_unused(const Tensor& tensor, absl::FunctionRef<bool(int64_t)> used,
                                   Stream stream);

}  // namespace funcol::detail
