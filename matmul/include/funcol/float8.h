// Two low-precision wrappers, which need the target funcol::matmul. A wrapped weight keeps its
// values in full precision, for the optimiser, and each of its products quantises both factors. A
// weight that is used more than once can be quantised ahead, and is then multiplied from its codes.
// All of it runs on the tensors' own device. Errors and threads are as in matmul.h.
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

// E4M3 with a scale for each 32 elements along the contraction dim, whose length in a
// forward pass must be a multiple of that.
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

// Both forms of `quantize_mxfp8` take a weight with mxfp8_wrapper, and give its codes and scales
// for blocks along `dim`, which is one of its last two dims. They serve the products that sum over
// that dim, so for `linear` it is 1 in the forward pass, and 0 for the input's gradient.
//
// The result is kFloat8E4M3. Its `dim` counts blocks, and a new last dim has each block's 32 codes
// and then its E8M0 scale: [N, K] along dim 1 gives [N, K / 32, 33]. It moves through any
// collective, and may be sliced, but its dims must keep their order. A short last block is filled
// with zeros, and such codes are refused once they are cut or joined along `dim`, except as a
// DTensor. A meta tensor gives a meta tensor.
absl::StatusOr<Tensor> quantize_mxfp8(const TensorOrError& weight, int dim,
                                      const ProductOptions& options = {},
                                      SourceLocation where = SourceLocation::current());
// Any Partial is reduced first, and a shard that cuts through a block becomes a UnitShard of 32.
// No other weight needs a collective.
absl::StatusOr<DTensor> quantize_mxfp8(const DTensorOperand& weight, int dim,
                                       const ProductOptions& options = {},
                                       SourceLocation where = SourceLocation::current());

// The weight that such codes stand for, as float32 with mxfp8_wrapper.
absl::StatusOr<Tensor> dequantize_mxfp8(const TensorOrError& codes, Stream stream = {});

}  // namespace funcol
