#pragma once

#include <absl/status/statusor.h>

#include "quantization.h"

namespace funcol::detail {

// As multiply_stored, but of the true values. It uses a GPU's float8 product where that serves.
absl::StatusOr<Tensor> multiply_scaled(const Scaled& left, const Scaled& right, Dims bounds,
                                       DType dtype, Stream stream);

}  // namespace funcol::detail
