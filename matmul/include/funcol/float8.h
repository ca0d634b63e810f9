// Two low-precision wrappers, which need the target funcol::matmul. A wrapped weight keeps its
// values in full precision, for the optimiser. Its products quantise both factors, dequantise them
// and multiply in float32; for a GPU's tensors the first two steps run on the host. Errors and
// threads are as in matmul.h.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string_view>

#include "funcol/collectives.h"
#include "funcol/matmul.h"
#include "funcol/mesh/dtensor.h"
#include "funcol/wrapper.h"

namespace funcol {

struct Float8Options {
  // Factors that have no wrapper, such as activations and gradients, stay as they are.
  bool weight_only = false;
};

// E4M3 with one scale for the whole tensor, on whichever ranks it lies: 448 over its largest
// magnitude. In an adjoint the result's gradient is E5M2, with 57344 in place of 448.
std::shared_ptr<const Wrapper> float8_wrapper(const Float8Options& options = {});

struct Mxfp8Options {
  bool weight_only = false;
  // A block's scale is the power of two that brings its largest magnitude to [256, 512), where what
  // exceeds 448 is clamped, as in the OCP's specification. If this option is set, the range is
  // (224, 448] instead.
  bool round_scale_up = false;
};

// E4M3 with a scale for each 32 elements along the contraction dim, whose length in a wrapped
// factor must be a multiple of that.
std::shared_ptr<const Wrapper> mxfp8_wrapper(const Mxfp8Options& options = {});

// Both forms of `quantize_float8` take a tensor with float8_wrapper, and give its codes as
// kFloat8E4M3, wrapped with their scale. The result moves as one byte an element through any
// collective, and multiplies as the original does. They block until the ranks have agreed on the
// largest magnitude.

// `piece` is this rank's part of a tensor that lies on `group`, or all of it with no group.
absl::StatusOr<Tensor> quantize_float8(const TensorOrError& piece,
                                       const std::optional<Group>& group = {},
                                       const ProductOptions& options = {},
                                       SourceLocation where = SourceLocation::current());
// Any Partial is reduced first.
absl::StatusOr<DTensor> quantize_float8(const DTensorOperand& tensor,
                                        const ProductOptions& options = {},
                                        SourceLocation where = SourceLocation::current());

// all_gather_tensor of the quantised piece: the same bits as quantising the whole on one rank.
Future<Tensor> all_gather_float8(const TensorOrError& piece, int dim, const Group& group,
                                 const AllGatherOptions& options = {},
                                 SourceLocation where = SourceLocation::current());

// For a quantised tensor, what its values were multiplied by; otherwise empty.
std::optional<float> float8_scale(const Tensor& tensor);

// A quantised tensor's values, as float32 with float8_wrapper.
absl::StatusOr<Tensor> dequantize_float8(const TensorOrError& codes, Stream stream = {});

}  // namespace funcol
