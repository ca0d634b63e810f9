#include "funcol/float8.h"

#include <absl/strings/str_format.h>

#include "base/status.h"
#include "float8_format.h"
#include "sharding.h"

namespace funcol {
namespace detail {
namespace {

// What brings the largest magnitude among all ranks' `floats` to the format's largest.
template <class Format>
absl::StatusOr<float> agreed_scale(const Tensor& floats, const std::optional<ProcessGroup>& peers,
                                   const ProductOptions& options, SourceLocation where) {
  // Keeps the scale of a tensor of zeros finite.
  constexpr float kLeastMagnitude = Format::kLargest * 0x1p-127F;
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const float> values, floats.values<float>());
  float largest[] = {largest_magnitude(values)};
  if (peers) {
    FUNCOL_RETURN_IF_ERROR(peers
                               ->all_reduce(as_buffer(largest), as_buffer(largest), ReduceOp::kMax,
                                            {.timeout = options.timeout}, where)
                               .wait());
  }
  // An infinity has no code, and must not vanish.
  return std::isfinite(largest[0]) ? Format::kLargest / std::max(largest[0], kLeastMagnitude)
                                   : std::numeric_limits<float>::quiet_NaN();
}

// The factor's nearest values in `Format`, as float32.
template <class Format>
absl::StatusOr<Tensor> round_to(const Factor& factor, const ProductOptions& options) {
  factor.values.use_on(options.stream);
  FUNCOL_ASSIGN_OR_RETURN(Tensor floats, host_floats(factor.values));
  FUNCOL_ASSIGN_OR_RETURN(const float scale, agreed_scale<Format>(floats, factor.peers, options,
                                                                  SourceLocation::current()));
  FUNCOL_RETURN_IF_ERROR(floats.write<float>([&](absl::Span<float> values) {
    for (float& value : values) value = Format::widen(Format::narrow(value * scale)) / scale;
  }));
  return floats.to(factor.values.device(), options.stream);
}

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
    const ProductOptions options{product.timeout, product.stream};
    Product emulated = product;
    FUNCOL_ASSIGN_OR_RETURN(emulated.left.values, rounded(product.left, options));
    FUNCOL_ASSIGN_OR_RETURN(emulated.right.values, rounded(product.right, options));
    return plain_product(emulated);
  }

 private:
  absl::StatusOr<Tensor> rounded(const Factor& factor, const ProductOptions& options) const {
    const Tensor& values = factor.values;
    if (float8_scale(values)) return dequantize_float8(values, options.stream);
    if (options_.weight_only && values.wrapper() == nullptr) return values.to(DType::kFloat32);
    return factor.is_gradient ? round_to<E5m2>(factor, options) : round_to<E4m3>(factor, options);
  }

  Float8Options options_;
  std::optional<float> scale_;
};

absl::StatusOr<Tensor> floats_to_quantize(const TensorOrError& piece, Stream stream,
                                          SourceLocation where) {
  FUNCOL_RETURN_IF_ERROR(piece.status());
  const Float8Wrapper* wrapper = Float8Wrapper::of(*piece);
  if (wrapper == nullptr || wrapper->scale()) {
    return invalid("quantize_float8 at ", where.file(), ':', where.line(), ": the tensor ",
                   wrapper != nullptr ? "is quantised already" : "does not have float8_wrapper");
  }
  piece->use_on(stream);
  return host_floats(*piece);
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
  const absl::StatusOr<Tensor> floats = floats_to_quantize(piece, options.stream, where);
  if (!floats.ok() && peers) {
    // Takes the place of the all-reduce in `agreed_scale`, in which the other ranks may be waiting.
    all_reduce(floats, ReduceOp::kMax, *peers, {}, where).wait().IgnoreError();
  }
  FUNCOL_RETURN_IF_ERROR(floats.status());
  FUNCOL_ASSIGN_OR_RETURN(const float scale, agreed_scale<E4m3>(*floats, peers, options, where));
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const float> values, floats->values<float>());
  FUNCOL_ASSIGN_OR_RETURN(Tensor codes, Tensor::empty(piece->shape(), DType::kFloat8E4M3));
  FUNCOL_RETURN_IF_ERROR(codes.write<Float8E4M3>([&](absl::Span<Float8E4M3> elements) {
    std::ranges::transform(values, elements.begin(),
                           [&](float value) { return Float8E4M3{E4m3::narrow(value * scale)}; });
  }));
  return codes.wrapped(std::make_shared<Float8Wrapper>(Float8Wrapper::of(*piece)->options(), scale))
      .to(piece->device(), options.stream);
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
  codes->use_on(stream);
  FUNCOL_ASSIGN_OR_RETURN(Tensor dense, codes->to(Device::cpu()));
  FUNCOL_ASSIGN_OR_RETURN(dense, dense.contiguous());
  FUNCOL_ASSIGN_OR_RETURN(const absl::Span<const std::byte> bytes, dense.bytes());
  FUNCOL_ASSIGN_OR_RETURN(Tensor floats, Tensor::empty(codes->shape(), DType::kFloat32));
  FUNCOL_RETURN_IF_ERROR(floats.write<float>([&](absl::Span<float> values) {
    std::ranges::transform(bytes, values.begin(), [by = *scale](std::byte code) {
      return detail::E4m3::widen(std::to_integer<uint8_t>(code)) / by;
    });
  }));
  return floats.wrapped(float8_wrapper(Float8Wrapper::of(*codes)->options()))
      .to(codes->device(), stream);
}

}  // namespace funcol
