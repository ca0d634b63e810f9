#include "funcol/float8.h"

#include <absl/strings/str_format.h>

#include "base/status.h"
#include "local_product.h"
#include "scaled_product.h"
#include "sharding.h"

namespace funcol {
namespace detail {
namespace {

class Float8Wrapper final : public Wrapper {
 public:
  // With a scale, the tensor holds codes.
  Float8Wrapper(const Float8Options& options, std::optional<float> scale)
      : options_(options), scale_(scale) {}

  static const Float8Wrapper* of(const Tensor& tensor) {
    return dynamic_cast<const Float8Wrapper*>(tensor.wrapper().get());
  }
  const Float8Options& options() const { return options_; }
  std::optional<float> scale() const { return scale_; }

  std::string describe() const override {
    // Nine digits tell any two floats apart.
    return text("float8 e4m3", options_.weight_only ? ", weight only" : "",
                scale_ ? absl::StrFormat(", scale %.9g", *scale_) : "");
  }
  bool depends_on_values() const override { return scale_.has_value(); }
  bool mixes_with(const Wrapper& other) const override {
    const auto* kin = dynamic_cast<const Float8Wrapper*>(&other);
    return kin != nullptr && kin->options_.weight_only == options_.weight_only;
  }

  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    FUNCOL_RETURN_IF_ERROR(shape_of_result(product).status());
    const ProductOptions options{product.timeout, product.stream};
    FUNCOL_ASSIGN_OR_RETURN(const Scaled left, quantized(product.left, options));
    FUNCOL_ASSIGN_OR_RETURN(const Scaled right, quantized(product.right, options));
    return multiply_scaled(left, right, product.bounds, product.dtype, product.stream);
  }

 private:
  absl::StatusOr<Scaled> quantized(const Factor& factor, const ProductOptions& options) const {
    const Tensor& values = factor.values;
    if (const std::optional<float> scale = float8_scale(values)) {
      if (values.dtype() == DType::kFloat8E4M3) return Scaled{values, *scale};
      return invalid("a tensor of ", values.dtype(), " has the wrapper of float8 codes");
    }
    if (options_.weight_only && values.wrapper() == nullptr) return Scaled{values};
    // The codes are stored in the direction that the values are, which saves transposing.
    const int inner = values.strides().back() == 1 ? -1 : -2;
    const DType format = factor.is_gradient ? DType::kFloat8E5M2 : DType::kFloat8E4M3;
    FUNCOL_ASSIGN_OR_RETURN(Scaled codes, encode(values.transpose(inner, -1), format, factor.peers,
                                                 options, SourceLocation::current()));
    FUNCOL_ASSIGN_OR_RETURN(codes.values, codes.values.transpose(inner, -1));
    return codes;
  }

  Float8Options options_;
  std::optional<float> scale_;
};

absl::StatusOr<Tensor> floats_to_quantize(const TensorOrError& piece, SourceLocation where) {
  FUNCOL_RETURN_IF_ERROR(piece.status());
  const Float8Wrapper* wrapper = Float8Wrapper::of(*piece);
  if (wrapper == nullptr || wrapper->scale()) {
    return invalid("quantize_float8 at ", where.file(), ':', where.line(), ": the tensor ",
                   wrapper != nullptr ? "is quantised already" : "does not have float8_wrapper");
  }
  return piece;
}

}  // namespace
}  // namespace detail

using detail::Float8Wrapper;

std::shared_ptr<const Wrapper> float8_wrapper(const Float8Options& options) {
  return std::make_shared<Float8Wrapper>(options, std::nullopt);
}

absl::StatusOr<Tensor> quantize_float8(const TensorOrError& piece,
                                       const std::optional<Group>& group,
                                       const ProductOptions& options, SourceLocation where) {
  using namespace detail;
  std::optional<ProcessGroup> peers;
  if (group) {
    FUNCOL_ASSIGN_OR_RETURN(peers, group->process_group());
  }
  FUNCOL_ASSIGN_OR_RETURN(const Scaled codes, encode(floats_to_quantize(piece, where),
                                                     DType::kFloat8E4M3, peers, options, where));
  // The wrapper's description has the scale, so the host must read that one number.
  FUNCOL_ASSIGN_OR_RETURN(const Tensor stored, codes.stored->to(Device::cpu()));
  const float scale = static_cast<const StoredScale*>(stored.data())->value;
  return codes.values.wrapped(
      std::make_shared<Float8Wrapper>(Float8Wrapper::of(*piece)->options(), scale));
}

absl::StatusOr<DTensor> quantize_float8(const DTensorOperand& tensor, const ProductOptions& options,
                                        SourceLocation where) {
  // The whole quantisation runs inside elementwise, which keeps the place of a call that fails.
  const auto quantize = [&](absl::Span<const Tensor> pieces) -> absl::StatusOr<Tensor> {
    FUNCOL_ASSIGN_OR_RETURN(const DTensor whole, tensor.wait_on(options.stream));
    FUNCOL_ASSIGN_OR_RETURN(const std::optional<ProcessGroup> peers, detail::shard_holders(whole));
    return quantize_float8(pieces[0], peers ? std::optional<Group>(*peers) : std::nullopt, options,
                           where);
  };
  return elementwise({tensor}, quantize, {options.timeout, options.stream}, where);
}

Future<Tensor> all_gather_float8(const TensorOrError& piece, int dim, const Group& group,
                                 const AllGatherOptions& options, SourceLocation where) {
  return all_gather_tensor(quantize_float8(piece, group, {options.timeout, options.stream}, where),
                           dim, group, options, where);
}

std::optional<float> float8_scale(const Tensor& tensor) {
  const Float8Wrapper* wrapper = Float8Wrapper::of(tensor);
  return wrapper != nullptr ? wrapper->scale() : std::nullopt;
}

absl::StatusOr<Tensor> dequantize_float8(const TensorOrError& codes, Stream stream) {
  FUNCOL_RETURN_IF_ERROR(codes.status());
  const std::optional<float> scale = float8_scale(*codes);
  if (!scale || codes->dtype() != DType::kFloat8E4M3) {
    return detail::invalid("dequantize_float8: the tensor does not come from quantize_float8");
  }
  FUNCOL_ASSIGN_OR_RETURN(Tensor floats, detail::decode(*codes, DType::kFloat32, stream));
  FUNCOL_RETURN_IF_ERROR(detail::unscale(floats, {*codes, *scale}, {}, stream));
  return floats.wrapped(float8_wrapper(Float8Wrapper::of(*codes)->options()));
}

}  // namespace funcol
