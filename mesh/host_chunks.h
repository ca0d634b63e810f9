#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/types/span.h>

#include <cstddef>

#include "funcol/tensor.h"

namespace funcol::detail {

// Gives `visit` the tensor's elements as `dtype`, in row-major order whatever the strides, a chunk
// at a time. Chunks are aligned for any dtype, and all but the last hold a multiple of 8 bytes. On
// a GPU, blocks until the tensor has been read on its current stream. The cast must be allowed.
absl::Status read_in_chunks(const Tensor& tensor, DType dtype,
                            absl::FunctionRef<void(absl::Span<const std::byte>)> visit);

}  // namespace funcol::detail
