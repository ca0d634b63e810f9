#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "funcol/tensor.h"

namespace funcol::detail {

// A hash of the elements' bits in row-major order, whatever the strides. The tensor has data. On a
// GPU the tensor is read on its current stream, and the call blocks until the read is done.
absl::StatusOr<uint64_t> checksum(const Tensor& tensor);

}  // namespace funcol::detail
