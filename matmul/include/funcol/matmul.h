// Matrix products and their gradients, for tensors and DTensors. They need the target
// funcol::matmul. Operands are floats on one device, or errors, which are passed on. They have one
// dtype, except that a float32 input may have a 16-bit weight and bias. Results and gradients have
// the input's dtype. If an operand has a wrapper, the wrapper makes the product; results have none.
// Each call blocks, except that on a GPU it only enqueues its work. Shapes that do not fit give
// kInvalidArgument. Any thread may call.
//
// On DTensors every rank of the mesh makes the call. Along each mesh dim the weight keeps its
// shard, or else the input does; the other operands are redistributed to match, and Partials are
// reduced. A product with offsets or a wrapper also waits until all ranks have called, and gives
// kFailedPrecondition if they differ. A product that fails still counts as a call on the mesh.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>

#include "funcol/mesh/dtensor.h"
#include "funcol/process_group/source_location.h"
#include "funcol/tensor.h"
#include "funcol/wrapper.h"

namespace funcol {

struct ProductOptions {
  // For the collectives that a call on DTensors needs.
  std::optional<absl::Duration> timeout = {};
  // On a GPU, inputs are read after the work already on this stream, and the result is made on it.
  Stream stream = {};
};

struct ProductAdjointOptions {
  std::optional<absl::Duration> timeout = {};
  Stream stream = {};
  // Which gradients to make.
  bool input = true;
  bool weight = true;
};

// Each gradient has its operand's shape. A DTensor's gradient is Partial wherever ranks hold
// addends of it, so pass it to redistribute_adjoint or straight on to the next product.
template <class T>
struct ProductGradients {
  std::optional<T> input;
  std::optional<T> weight;
  std::optional<T> bias;
};

// Lets one call's result be the next one's operand.
using TensorOrError = absl::StatusOr<Tensor>;

// input [M, K] times weight [K, N].
absl::StatusOr<Tensor> mm(const TensorOrError& input, const TensorOrError& weight,
                          const ProductOptions& options = {},
                          SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> mm(const DTensorOperand& input, const DTensorOperand& weight,
                           const ProductOptions& options = {},
                           SourceLocation where = SourceLocation::current());

// `mm` plus `bias`, which is broadcast to [M, N], and added to one addend of a Partial result.
absl::StatusOr<Tensor> addmm(const TensorOrError& bias, const TensorOrError& input,
                             const TensorOrError& weight, const ProductOptions& options = {},
                             SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> addmm(const DTensorOperand& bias, const DTensorOperand& input,
                              const DTensorOperand& weight, const ProductOptions& options = {},
                              SourceLocation where = SourceLocation::current());

// input [..., K] times the transpose of weight [N, K], plus bias [N].
absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const ProductOptions& options = {},
                              SourceLocation where = SourceLocation::current());
absl::StatusOr<Tensor> linear(const TensorOrError& input, const TensorOrError& weight,
                              const TensorOrError& bias, const ProductOptions& options = {},
                              SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const ProductOptions& options = {},
                               SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> linear(const DTensorOperand& input, const DTensorOperand& weight,
                               const DTensorOperand& bias, const ProductOptions& options = {},
                               SourceLocation where = SourceLocation::current());

// Each matrix of input [B, M, K] times its own of weight [B, K, N].
absl::StatusOr<Tensor> bmm(const TensorOrError& input, const TensorOrError& weight,
                           const ProductOptions& options = {},
                           SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> bmm(const DTensorOperand& input, const DTensorOperand& weight,
                            const ProductOptions& options = {},
                            SourceLocation where = SourceLocation::current());

// The rows of input [M, K] from offsets[e - 1], or 0, up to offsets[e], times weight[e] of
// [E, K, N]. Any later rows give zeros. Their values, and those of matrices with no rows, affect
// nothing. For DTensors all ranks give the same, global, offsets.
absl::StatusOr<Tensor> grouped_mm(const TensorOrError& input, const TensorOrError& weight,
                                  Dims offsets, const ProductOptions& options = {},
                                  SourceLocation where = SourceLocation::current());
absl::StatusOr<DTensor> grouped_mm(const DTensorOperand& input, const DTensorOperand& weight,
                                   Dims offsets, const ProductOptions& options = {},
                                   SourceLocation where = SourceLocation::current());

// Each adjoint takes the gradient of a call's result and then that call's own operands. The wrapper
// that made the result also makes the products for the input's and the weight's gradients.

absl::StatusOr<ProductGradients<Tensor>> mm_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> mm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());

absl::StatusOr<ProductGradients<Tensor>> addmm_adjoint(
    const TensorOrError& gradient, const TensorOrError& bias, const TensorOrError& input,
    const TensorOrError& weight, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> addmm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& bias, const DTensorOperand& input,
    const DTensorOperand& weight, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());

absl::StatusOr<ProductGradients<Tensor>> linear_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const TensorOrError& bias, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> linear_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const DTensorOperand& bias, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());

absl::StatusOr<ProductGradients<Tensor>> bmm_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> bmm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    const ProductAdjointOptions& options = {}, SourceLocation where = SourceLocation::current());

absl::StatusOr<ProductGradients<Tensor>> grouped_mm_adjoint(
    const TensorOrError& gradient, const TensorOrError& input, const TensorOrError& weight,
    Dims offsets, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());
absl::StatusOr<ProductGradients<DTensor>> grouped_mm_adjoint(
    const DTensorOperand& gradient, const DTensorOperand& input, const DTensorOperand& weight,
    Dims offsets, const ProductAdjointOptions& options = {},
    SourceLocation where = SourceLocation::current());

// The product that ignores wrappers. The factors have one dtype, or are float32 times a 16-bit
// float. 16-bit floats add in 32 bits.
absl::StatusOr<Tensor> plain_product(const Product& product);

}  // namespace funcol
