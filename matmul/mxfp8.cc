#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "float8_format.h"
#include "funcol/float8.h"
#include "gemm.h"

namespace funcol {
namespace detail {
namespace {

constexpr int64_t kMxBlock = 32;

class Mxfp8Wrapper final : public Wrapper {
 public:
  explicit Mxfp8Wrapper(const Mxfp8Options& options) : options_(options) {}

  std::string describe() const override {
    return text("mxfp8 e4m3", options_.weight_only ? ", weight only" : "",
                options_.round_scale_up ? ", scales rounded up" : "");
  }
  int64_t block_length() const override { return kMxBlock; }

  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    FUNCOL_RETURN_IF_ERROR(shape_of_result(product).status());
    const int64_t inner = product.left.values.shape()[1];
    const bool groups_inner = product.right.values.ndim() == 2 && !product.bounds.empty();
    const std::vector<int64_t> runs =
        groups_inner ? product.bounds : std::vector<int64_t>{0, inner};
    // A weight gradient sums over the batch, which need not be a whole number of blocks. Any other
    // short block may be a weight that was cut through one.
    if (product.pass != Product::Pass::kWeightGradient && inner % kMxBlock != 0) {
      return invalid("MXFP8 needs whole blocks of ", kMxBlock, " along the contraction dim, but ",
                     bracketed(product.left.values.shape()), " times ",
                     bracketed(product.right.values.shape()), " has ", inner);
    }
    Product emulated = product;
    FUNCOL_ASSIGN_OR_RETURN(emulated.left.values,
                            rounded(product.left.values, runs, product.stream));
    FUNCOL_ASSIGN_OR_RETURN(Tensor right, product.right.values.transpose(-2, -1));
    FUNCOL_ASSIGN_OR_RETURN(right, rounded(right, runs, product.stream));
    FUNCOL_ASSIGN_OR_RETURN(emulated.right.values, right.transpose(-2, -1));
    return plain_product(emulated);
  }

 private:
  // Along the last dim, where blocks start afresh with each run.
  absl::StatusOr<Tensor> rounded(const Tensor& factor, const std::vector<int64_t>& runs,
                                 Stream stream) const {
    if (options_.weight_only && factor.wrapper() == nullptr) return factor.to(DType::kFloat32);
    FUNCOL_ASSIGN_OR_RETURN(Tensor floats, host_floats(factor));
    FUNCOL_RETURN_IF_ERROR(floats.write<float>([&](absl::Span<float> values) {
      for (int64_t row = 0; row < factor.numel(); row += factor.shape().back()) {
        for (size_t run = 0; run + 1 < runs.size(); ++run) {
          for (int64_t from = runs[run]; from < runs[run + 1]; from += kMxBlock) {
            round_block(values.subspan(row + from, std::min(kMxBlock, runs[run + 1] - from)));
          }
        }
      }
    }));
    return floats.to(factor.device(), stream);
  }

  void round_block(absl::Span<float> block) const {
    constexpr int kLargestE4m3Exponent = 8;
    constexpr int kLeastScaleExponent = -127;
    const float largest = largest_magnitude(block);
    if (largest == 0) return;
    if (!std::isfinite(largest)) {
      std::ranges::fill(block, std::numeric_limits<float>::quiet_NaN());
      return;
    }
    int exponent = std::ilogb(largest) - kLargestE4m3Exponent;
    if (options_.round_scale_up && std::ldexp(largest, -exponent) > E4m3::kLargest) ++exponent;
    exponent = std::max(exponent, kLeastScaleExponent);
    const float down = std::ldexp(1.0F, -exponent);
    const float up = std::ldexp(1.0F, exponent);
    for (float& value : block) value = E4m3::widen(E4m3::narrow(value * down)) * up;
  }

  Mxfp8Options options_;
};

}  // namespace
}  // namespace detail

std::shared_ptr<const Wrapper> mxfp8_wrapper(const Mxfp8Options& options) {
  return std::make_shared<detail::Mxfp8Wrapper>(options);
}

}  // namespace funcol
