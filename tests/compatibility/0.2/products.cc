// The products that release 0.2 adds, as a user would call them.
#include <funcol/funcol.h>

#include <vector>

namespace {

using Floats = std::vector<float>;

Floats floats(const funcol::Tensor& tensor) { return tensor.to_vector<float>().value(); }
Floats floats(const funcol::DTensor& tensor) {
  return floats(funcol::full_tensor(tensor).wait().value());
}

// For Tensor and for DTensor, which `place` makes of a Tensor.
template <class Place>
bool use_products_of(const Place& place) {
  const funcol::Tensor ones = funcol::Tensor::from_values<float>(Floats(64, 1), {2, 32}).value();
  const auto x = place(funcol::Tensor::from_values<float>({1, 2}, {2, 1, 1}).value());
  const auto narrow = place(
      funcol::Tensor::from_values<float>({3, 4}, {2, 1, 1})->to(funcol::DType::kBFloat16).value());
  const auto codes = funcol::quantize_mxfp8(place(ones.wrapped(funcol::mxfp8_wrapper())), 1);
  return floats(funcol::bmm(x, narrow).value()) == Floats{3, 8} &&
         floats(*funcol::bmm_adjoint(x, x, narrow).value().weight) == Floats{1, 4} &&
         floats(funcol::linear(place(ones), codes).value()) == Floats(4, 32) &&
         floats(funcol::dequantize_mxfp8(
                    funcol::quantize_mxfp8(ones.wrapped(funcol::mxfp8_wrapper()), 0))
                    .value()) == Floats(64, 1);
}

}  // namespace

absl::Status use_products(const funcol::ProcessGroup& world) {
  const auto mesh = funcol::DeviceMesh::create(world, {{"tp", 2}}).value();
  const auto sharded = [&](const funcol::Tensor& whole) {
    return funcol::distribute_tensor(whole, mesh, {funcol::Shard(0)}).wait().value();
  };
  const bool right = use_products_of([](const funcol::Tensor& whole) { return whole; }) &&
                     use_products_of(sharded);
  return right ? absl::OkStatus() : absl::DataLossError("a wrong product");
}
