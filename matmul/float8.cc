#include "funcol/float8.h"

#include <absl/strings/str_format.h>

#include <utility>
#include <vector>

#include "base/status.h"
#include "e4m3.h"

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
  bool mixes_with(const Wrapper& other) const override {
    const auto* kin = dynamic_cast<const Float8Wrapper*>(&other);
    return kin != nullptr && kin->options_.weight_only == options_.weight_only;
  }
  absl::StatusOr<Tensor> multiply(const Product& product) const override;

 private:
  absl::StatusOr<Tensor> rounded(const Factor& factor, Stream stream) const;

  Float8Options options_;
  std::optional<float> scale_;
};

absl::StatusOr<Tensor> quantize_as(const Float8Options& settings, const Tensor& piece,
                                   const std::optional<ProcessGroup>& peers,
                                   const ProductOptions& options, SourceLocation where) {
  // Keeps the scale of a tensor of zeros finite.
  constexpr float kLeastMagnitude = 1e-12F;
  piece.use_on(options.stream);
  FUNCOL_ASSIGN_OR_RETURN(const Tensor floats, host_floats(piece));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const float> values, floats.values<float>());
  float largest[] = {largest_magnitude(values)};
  if (peers) {
    FUNCOL_RETURN_IF_ERROR(peers
                               ->all_reduce(as_buffer(largest), as_buffer(largest), ReduceOp::kMax,
                                            {.timeout = options.timeout}, where)
                               .wait());
  }
  // An infinity has no code, and must not vanish.
  const float scale = std::isfinite(largest[0])
                          ? kLargestE4m3 / std::max(largest[0], kLeastMagnitude)
                          : std::numeric_limits<float>::quiet_NaN();
  FUNCOL_ASSIGN_OR_RETURN(Tensor codes, Tensor::empty(piece.shape(), DType::kFloat8E4M3));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes, codes.mutable_bytes());
  std::ranges::transform(values, bytes.begin(),
                         [&](float value) { return std::byte{narrow_e4m3(value * scale)}; });
  return codes.wrapped(std::make_shared<Float8Wrapper>(settings, scale))
      .to(piece.device(), options.stream);
}

absl::StatusOr<Tensor> Float8Wrapper::rounded(const Factor& factor, Stream stream) const {
  const Tensor& values = factor.values;
  if (float8_scale(values)) return dequantize_float8(values, stream);
  if (options_.weight_only && values.wrapper() == nullptr) return values.to(DType::kFloat32);
  return dequantize_float8(
      quantize_as(options_, values, factor.peers, {.stream = stream}, SourceLocation::current()),
      stream);
}

absl::StatusOr<Tensor> Float8Wrapper::multiply(const Product& product) const {
  Product emulated = product;
  FUNCOL_ASSIGN_OR_RETURN(emulated.left.values, rounded(product.left, product.stream));
  FUNCOL_ASSIGN_OR_RETURN(emulated.right.values, rounded(product.right, product.stream));
  return plain_product(emulated);
}

absl::StatusOr<Float8Options> settings_to_quantize(const Tensor& tensor, SourceLocation where) {
  const Float8Wrapper* wrapper = Float8Wrapper::of(tensor);
  if (wrapper != nullptr && !wrapper->scale()) return wrapper->options();
  return invalid("quantize_float8 at ", where.file(), ':', where.line(), ": the tensor ",
                 wrapper != nullptr ? "is quantised already" : "does not have float8_wrapper");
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
  FUNCOL_RETURN_IF_ERROR(piece.status());
  FUNCOL_ASSIGN_OR_RETURN(const Float8Options settings,
                          detail::settings_to_quantize(*piece, where));
  std::optional<ProcessGroup> peers;
  if (group) {
    FUNCOL_ASSIGN_OR_RETURN(peers, group->process_group());
  }
  return detail::quantize_as(settings, *piece, peers, options, where);
}

absl::StatusOr<DTensor> quantize_float8(const DTensorOperand& tensor, const ProductOptions& options,
                                        SourceLocation where) {
  FUNCOL_ASSIGN_OR_RETURN(const DTensor whole, tensor.wait_on(options.stream));
  std::vector<std::string_view> cutting;
  for (int dim = 0; dim < whole.mesh().ndim(); ++dim) {
    if (whole.placements()[dim].is_shard()) cutting.push_back(whole.mesh().names()[dim]);
  }
  std::optional<Group> group;
  if (!cutting.empty()) {
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup peers, whole.mesh().group(cutting));
    group.emplace(peers);
  }
  const auto quantize = [&](absl::Span<const Tensor> pieces) {
    return quantize_float8(pieces[0], group, options, where);
  };
  return elementwise({whole}, quantize, {options.timeout, options.stream}, where);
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
  codes->use_on(stream);
  FUNCOL_ASSIGN_OR_RETURN(Tensor dense, codes->to(Device::cpu()));
  FUNCOL_ASSIGN_OR_RETURN(dense, dense.contiguous());
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const std::byte> bytes, dense.bytes());
  FUNCOL_ASSIGN_OR_RETURN(Tensor floats, Tensor::empty(codes->shape(), DType::kFloat32));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<float> values, floats.mutable_values<float>());
  std::ranges::transform(bytes, values.begin(), [by = *scale](std::byte code) {
    return detail::widen_e4m3(std::to_integer<uint8_t>(code)) / by;
  });
  return floats.wrapped(float8_wrapper(Float8Wrapper::of(*codes)->options()))
      .to(codes->device(), stream);
}

}  // namespace funcol
