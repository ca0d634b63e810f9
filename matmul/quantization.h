// One rank's tensors to float8 and back, on their own device. Results have no wrapper.
#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "funcol/matmul.h"
#include "passes.h"

namespace funcol::detail {

// A tensor that is its true values times a scale.
struct Scaled {
  const StoredScale* stored_scale() const {
    return stored ? static_cast<const StoredScale*>(stored->data()) : nullptr;
  }

  Tensor values;
  // The scale, if the host knows it.
  float known = 1;
  // Otherwise a StoredScale on the tensor's device, as two float32.
  std::optional<Tensor> stored = {};
};

// Row-major codes in `format`, with a scale that `peers` agree on. A rank whose `values` are an
// error still takes its place in their collective.
absl::StatusOr<Scaled> encode(const TensorOrError& values, DType format,
                              const std::optional<ProcessGroup>& peers,
                              const ProductOptions& options, SourceLocation where);

// [..., K] gives kMxfp8Blocks of [..., K / 32, 33]. K is a multiple of 32.
absl::StatusOr<Tensor> encode_blocks(const Tensor& values, bool round_scale_up, Stream stream);

// Float8 codes as they are, with no scale, or blocks with theirs, as row-major float32 or bfloat16.
absl::StatusOr<Tensor> decode(const Tensor& codes, DType dtype, Stream stream);

// Divides float32 `sums`, which nothing else holds, by the scales of both sides.
absl::Status unscale(Tensor& sums, const Scaled& left, const Scaled& right, Stream stream);

}  // namespace funcol::detail
