#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/lists.h"
#include "base/status.h"
#include "funcol/float8.h"
#include "local_product.h"
#include "mesh_call.h"
#include "mxfp8_layout.h"
#include "quantization.h"

namespace funcol {
namespace detail {
namespace {

// Where each run of the last dim starts, once each before it has been filled up to whole blocks.
std::vector<int64_t> padded_bounds(Dims runs) {
  std::vector<int64_t> bounds = {0};
  for (size_t run = 0; run + 1 < runs.size(); ++run) {
    bounds.push_back(bounds.back() + round_up(runs[run + 1] - runs[run], kBlockLength));
  }
  return bounds;
}

// Fills up each run of the last dim with zeros, which change no scale and no sum.
absl::StatusOr<Tensor> padded(const Tensor& lines, Dims runs, Stream stream) {
  const std::vector<int64_t> bounds = padded_bounds(runs);
  if (runs == Dims(bounds) && runs.back() == lines.shape().back()) return lines;
  std::vector<int64_t> shape(lines.shape().begin(), lines.shape().end());
  shape.back() = bounds.back();
  FUNCOL_ASSIGN_OR_RETURN(Tensor result,
                          Tensor::zeros(shape, lines.dtype(), {lines.device(), stream}));
  std::vector<int64_t> offset(shape.size());
  for (size_t run = 0; run + 1 < runs.size(); ++run) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor part,
                            lines.unwrapped().slice(-1, runs[run], runs[run + 1]));
    offset.back() = bounds[run];
    FUNCOL_RETURN_IF_ERROR(result.copy_from(part, offset, stream));
  }
  return result;
}

class Mxfp8Wrapper final : public Wrapper {
 public:
  // With a blocking, the tensor holds codes.
  Mxfp8Wrapper(const Mxfp8Options& options, std::optional<Blocking> blocking)
      : options_(options), blocking_(blocking) {}

  static const Mxfp8Wrapper* of(const Tensor& tensor) {
    return dynamic_cast<const Mxfp8Wrapper*>(tensor.wrapper().get());
  }
  const Mxfp8Options& options() const { return options_; }
  const std::optional<Blocking>& blocking() const { return blocking_; }

  std::string describe() const override {
    return text(
        "mxfp8 e4m3", options_.weight_only ? ", weight only" : "",
        options_.round_scale_up ? ", scales rounded up" : "",
        blocking_ ? text(", blocks along dim ", blocking_->dim) : "",
        blocking_ && blocking_->ragged_length ? text(" of ", *blocking_->ragged_length) : "");
  }
  int64_t block_length() const override { return kBlockLength; }
  bool mixes_with(const Wrapper& other) const override {
    const auto* kin = dynamic_cast<const Mxfp8Wrapper*>(&other);
    return kin != nullptr && kin->options_.weight_only == options_.weight_only &&
           kin->options_.round_scale_up == options_.round_scale_up;
  }

  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, shape_of_result(product));
    const int64_t inner = product.left.values.shape()[1];
    // Blocks start afresh with each group of the contraction dim.
    const bool groups_inner = shape.size() == 3;
    const std::vector<int64_t> runs =
        groups_inner ? product.bounds : std::vector<int64_t>{0, inner};
    FUNCOL_ASSIGN_OR_RETURN(const Tensor left,
                            left_side(product.left.values, runs, product.stream));
    FUNCOL_ASSIGN_OR_RETURN(const Tensor right,
                            right_side(product.right.values, runs, product.stream));
    return multiply_stored(left, right, groups_inner ? padded_bounds(runs) : product.bounds,
                           product.dtype, product.stream);
  }

 private:
  bool stays_unquantized(const Tensor& factor) const {
    return options_.weight_only && factor.wrapper() == nullptr;
  }

  absl::StatusOr<Tensor> left_side(const Tensor& factor, Dims runs, Stream stream) const {
    FUNCOL_ASSIGN_OR_RETURN(Tensor lines, padded(factor, runs, stream));
    if (stays_unquantized(factor)) return lines;
    FUNCOL_ASSIGN_OR_RETURN(lines, encode_blocks(lines, options_.round_scale_up, stream));
    return decode(lines, DType::kBFloat16, stream);
  }

  absl::StatusOr<Tensor> right_side(const Tensor& factor, Dims runs, Stream stream) const {
    if (blocking_of(factor)) return factor.view(kMxfp8Blocks);
    FUNCOL_ASSIGN_OR_RETURN(Tensor lines, factor.transpose(-2, -1));
    FUNCOL_ASSIGN_OR_RETURN(lines, padded(lines, runs, stream));
    if (stays_unquantized(factor)) return lines.transpose(-2, -1);
    FUNCOL_ASSIGN_OR_RETURN(lines, encode_blocks(lines, options_.round_scale_up, stream));
    return lines.transpose(-3, -2);
  }

  Mxfp8Options options_;
  std::optional<Blocking> blocking_;
};

// `piece` gives the wrapper and the dtype of a weight of that shape.
absl::StatusOr<Blocking> blocking_for(const Tensor& piece, Dims shape, int dim,
                                      SourceLocation where) {
  const auto refusal = [&](const auto&... reason) {
    return invalid("quantize_mxfp8 at ", where.file(), ':', where.line(), ": ", reason...);
  };
  if (Mxfp8Wrapper::of(piece) == nullptr) return refusal("the tensor does not have mxfp8_wrapper");
  if (blocking_of(piece)) return refusal("the tensor is quantised already");
  if (!is_multipliable(piece.dtype()))
    return refusal(piece.dtype(), " is not a float of 16 bits or more");
  const auto ndim = static_cast<int>(shape.size());
  const int from_end = dim < 0 ? dim : dim - ndim;
  if (from_end < std::max(-2, -ndim) || from_end > -1) {
    return refusal("dim ", dim, " is not one of the last two dims of ", bracketed(shape));
  }
  const int64_t length = shape[ndim + from_end];
  return Blocking{from_end, length % kBlockLength != 0 ? std::optional(length) : std::nullopt};
}

absl::StatusOr<Tensor> quantize_piece(const Tensor& piece, const Blocking& blocking,
                                      Stream stream) {
  const Mxfp8Options& options = Mxfp8Wrapper::of(piece)->options();
  const auto wrapper = std::make_shared<Mxfp8Wrapper>(options, blocking);
  if (piece.is_meta()) {
    FUNCOL_ASSIGN_OR_RETURN(const Tensor meta, Tensor::meta(codes_shape(piece.shape(), blocking),
                                                            DType::kFloat8E4M3, piece.device()));
    return meta.wrapped(wrapper);
  }
  // The blocks of a line lie together, which is how a product reads them.
  piece.use_on(stream);
  FUNCOL_ASSIGN_OR_RETURN(Tensor lines, piece.transpose(blocking.dim, -1));
  FUNCOL_ASSIGN_OR_RETURN(lines, padded(lines, {0, lines.shape().back()}, stream));
  FUNCOL_ASSIGN_OR_RETURN(lines, encode_blocks(lines, options.round_scale_up, stream));
  FUNCOL_ASSIGN_OR_RETURN(lines, lines.transpose(blocking.dim - 1, -2));
  return lines.wrapped(wrapper).view(DType::kFloat8E4M3);
}

absl::StatusOr<DTensor> quantize_spread(const DTensorOperand& operand, int dim,
                                        const ProductOptions& options, SourceLocation where) {
  FUNCOL_ASSIGN_OR_RETURN(DTensor weight, operand.wait_on(options.stream));
  FUNCOL_ASSIGN_OR_RETURN(const Blocking blocking,
                          blocking_for(weight.to_local(), weight.shape(), dim, where));
  std::vector<Placement> placements = in_whole_blocks(weight.layout(), blocking);
  std::ranges::replace_if(placements, &Placement::is_partial, Replicate());
  if (weight.placements() != Placements(placements)) {
    FUNCOL_ASSIGN_OR_RETURN(
        weight, redistribute(weight, placements, {options.timeout, options.stream}, where)
                    .wait_on(options.stream));
  }
  FUNCOL_ASSIGN_OR_RETURN(Tensor codes,
                          quantize_piece(weight.to_local(), blocking, options.stream));
  return DTensor::from_local(
      std::move(codes), weight.mesh(), *codes_placements(weight.layout(), blocking),
      {.shape = codes_shape(weight.shape(), blocking), .agree = false}, where);
}

}  // namespace

std::optional<Blocking> blocking_of(const Tensor& tensor) {
  const Mxfp8Wrapper* wrapper = Mxfp8Wrapper::of(tensor);
  return wrapper != nullptr && tensor.dtype() == DType::kFloat8E4M3 ? wrapper->blocking()
                                                                    : std::nullopt;
}

// A gradient sums over the batch or the outputs, which need not be whole blocks. In the forward
// pass, a short block may be a weight that was cut through one.
absl::Status check_whole_blocks(const Wrapper* wrapper, int64_t inner) {
  if (dynamic_cast<const Mxfp8Wrapper*>(wrapper) == nullptr || inner % kBlockLength == 0)
    return absl::OkStatus();
  return invalid("MXFP8 needs whole blocks of ", kBlockLength,
                 " along the contraction dim, but it has ", inner);
}

}  // namespace detail

using detail::Mxfp8Wrapper;

std::shared_ptr<const Wrapper> mxfp8_wrapper(const Mxfp8Options& options) {
  return std::make_shared<Mxfp8Wrapper>(options, std::nullopt);
}

absl::StatusOr<Tensor> quantize_mxfp8(const TensorOrError& weight, int dim,
                                      const ProductOptions& options, SourceLocation where) {
  FUNCOL_RETURN_IF_ERROR(weight.status());
  FUNCOL_ASSIGN_OR_RETURN(const detail::Blocking blocking,
                          detail::blocking_for(*weight, weight->shape(), dim, where));
  return detail::quantize_piece(*weight, blocking, options.stream);
}

absl::StatusOr<DTensor> quantize_mxfp8(const DTensorOperand& weight, int dim,
                                       const ProductOptions& options, SourceLocation where) {
  detail::MeshCall on_mesh(
      {detail::CallName("quantize_mxfp8"), BufferOptions{options.timeout}, where});
  on_mesh.enter(weight);
  absl::StatusOr<DTensor> codes = detail::quantize_spread(weight, dim, options, where);
  if (!codes.ok()) return on_mesh.refuse(codes.status());
  return codes;
}

absl::StatusOr<Tensor> dequantize_mxfp8(const TensorOrError& codes, Stream stream) {
  using namespace detail;
  FUNCOL_RETURN_IF_ERROR(codes.status());
  const std::optional<Blocking> blocking = blocking_of(*codes);
  if (!blocking) return invalid("dequantize_mxfp8: the tensor does not come from quantize_mxfp8");
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int64_t> shape,
                          weight_shape(codes->shape(), *blocking));
  FUNCOL_ASSIGN_OR_RETURN(Tensor lines, codes->view(kMxfp8Blocks));
  FUNCOL_ASSIGN_OR_RETURN(lines, lines.transpose(blocking->dim - 1, -2));
  FUNCOL_ASSIGN_OR_RETURN(lines, decode(lines, DType::kFloat32, stream));
  FUNCOL_ASSIGN_OR_RETURN(lines, lines.narrow(-1, 0, shape[blocking->dim_among(shape.size())]));
  FUNCOL_ASSIGN_OR_RETURN(lines, lines.transpose(blocking->dim, -1));
  return lines.wrapped(mxfp8_wrapper(Mxfp8Wrapper::of(*codes)->options())).contiguous();
}

}  // namespace funcol
