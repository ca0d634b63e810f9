#include <memory>

#include "check.h"

namespace user {
namespace {

class Watcher final : public Wrapper {
 public:
  explicit Watcher(std::vector<Product::Pass>& seen) : seen_(seen) {}

  std::string describe() const override { return "watcher"; }
  int64_t block_length() const override { return 1; }
  bool mixes_with(const Wrapper& /*other*/) const override { return false; }
  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    seen_.push_back(product.pass);
    return plain_product(
        {.pass = product.pass,
         .left = Factor{.values = product.left.values, .peers = product.left.peers},
         .right = product.right,
         .bounds = product.bounds,
         .dtype = product.dtype,
         .stream = product.stream});
  }

 private:
  std::vector<Product::Pass>& seen_;
};

// For Tensor and for DTensor, which `place` makes of a Tensor.
template <class Place>
void use_products_of(const Place& place) {
  const auto x = place(make({1, 2}, {1, 2}));
  const auto weight = place(make({1, 2, 3, 4}, {2, 2}));
  const auto experts = place(make({1, 2, 3, 4}, {1, 2, 2}));
  const auto bias = place(row({100, 200}));
  const ProductOptions options = {.timeout = kMinute, .stream = Stream()};
  CHECK(floats(mm(x, weight, options)) == Floats{7, 10});
  CHECK(floats(addmm(bias, x, weight)) == Floats{107, 210});
  CHECK(floats(linear(x, weight)) == Floats{5, 11} &&
        floats(linear(x, weight, bias)) == Floats{105, 211});
  CHECK(floats(grouped_mm(x, experts, {1})) == Floats{7, 10});

  const ProductAdjointOptions wanted = {
      .timeout = kMinute, .stream = Stream(), .input = true, .weight = false};
  const ProductGradients gradients = mm_adjoint(x, x, weight, wanted).value();
  CHECK(gradients.input && floats(*gradients.input) == Floats{5, 11} && !gradients.weight &&
        !gradients.bias);
  CHECK(floats(addmm_adjoint(x, bias, x, weight).value().bias.value_or(weight)) == Floats{1, 2});
  CHECK(floats(linear_adjoint(x, x, weight).value().input.value_or(weight)) == Floats{7, 10});
  CHECK(floats(linear_adjoint(x, x, weight, bias).value().bias.value_or(weight)) == Floats{1, 2});
  CHECK(floats(grouped_mm_adjoint(x, x, experts, {1}).value().weight.value_or(weight)) ==
        Floats{1, 2, 2, 4});
}

}  // namespace

void use_products(const DeviceMesh& mesh) {
  const auto sharded = [&](const Tensor& whole) {
    return distribute_tensor(whole, mesh, {Replicate(), Shard(-1)}).wait().value();
  };
  use_products_of([](const Tensor& whole) { return whole; });
  use_products_of(sharded);

  std::vector<Product::Pass> seen;
  const Tensor one = make({1}, {1, 1});
  const TensorOrError watched = one.wrapped(std::make_shared<Watcher>(seen));
  CHECK(mm(one, watched).ok() && mm_adjoint(one, one, watched).ok());
  using enum Product::Pass;
  CHECK(seen.size() == 3 && seen[0] == kForward && seen[1] != seen[2]);
  CHECK(seen[1] == kInputGradient || seen[1] == kWeightGradient);

  const Tensor weight = row({1, 2}).wrapped(float8_wrapper({.weight_only = true}));
  const Tensor codes = quantize_float8(weight, std::nullopt, ProductOptions{}).value();
  CHECK(codes.dtype() == DType::kFloat8E4M3 && float8_scale(codes) == 224.0F);
  CHECK(floats(dequantize_float8(codes, Stream())) == Floats{1, 2});
  CHECK(quantize_float8(sharded(weight)).value().dtype() == DType::kFloat8E4M3);
  CHECK(all_gather_float8(weight, 0, {mesh, "tp"}, AllGatherOptions{}).wait().value().nbytes() ==
        4);
  const Tensor ones = make(Floats(32, 1), {1, 32});
  CHECK(floats(linear(ones, ones.wrapped(mxfp8_wrapper(
                                {.weight_only = false, .round_scale_up = true})))) == Floats{32});
}

}  // namespace user
