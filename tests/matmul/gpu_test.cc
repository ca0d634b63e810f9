// What only a GPU's products do.
#include <optional>

#include "../gpu/gpu.h"
#include "model.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

std::vector<uint8_t> bytes_on_host(const TensorOrError& tensor) {
  return values_of<uint8_t>(
      ok(ok(ok(ok(tensor).unwrapped().to(Device::cpu())).contiguous()).view(DType::kUInt8)));
}

TEST_CASE("A GPU quantises and dequantises to the host's bits", "[ranks1]") {
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat16, DType::kBFloat16);
  const Shape shape = GENERATE(Shape{1, 1}, Shape{3, 37}, Shape{300, 161});
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    // The view starts at an odd address.
    const Tensor whole = ok(owned(fractions({shape[0] + 1, shape[1]}, 1)).to(dtype));
    const Tensor values = ok(whole.narrow(0, 1, shape[0]));
    const Tensor on_host = ok(values.to(Device::cpu()));
    const auto expect_same = [&](const auto& made_from) {
      EXPECT(ok(made_from(values)).device() == values.device());
      EXPECT(bytes_on_host(made_from(values)) == bytes_on_host(made_from(on_host)));
    };
    const auto codes = [](const Tensor& x) { return quantize_float8(x.wrapped(float8_wrapper())); };
    expect_same(codes);
    expect_same([&](const Tensor& x) { return dequantize_float8(codes(x)); });
    for (const int dim : {0, 1}) {
      const auto blocks = [&](const Tensor& x) {
        return quantize_mxfp8(x.wrapped(mxfp8_wrapper({.round_scale_up = dim == 0})), dim);
      };
      expect_same(blocks);
      expect_same([&](const Tensor& x) { return dequantize_mxfp8(blocks(x)); });
    }
  });
}

TEST_CASE("Products and their gradients replay in a graph, which keeps their operands",
          "[ranks1]") {
  const auto wrapper =
      GENERATE(std::shared_ptr<const Wrapper>(), float8_wrapper(), mxfp8_wrapper());
  // Only the first suits a float8 product.
  const int64_t outputs = GENERATE(48, 21);
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    const Gpu& gpu = Gpu::of(test_device());
    const Stream stream = gpu.producer;
    const Tensor x = gpu.upload(fractions({16, 64}, 1), stream);
    const Tensor later = gpu.upload(fractions({16, 64}, 5), stream);
    std::optional weight = gpu.upload(fractions({outputs, 64}, 2), stream).wrapped(wrapper);
    std::optional bias = gpu.upload(fractions({outputs}, 3), stream);
    const auto step = [&](const Tensor& input) {
      const Tensor y = ok(linear(input, *weight, *bias, {.stream = stream}));
      const auto gradients = ok(linear_adjoint(y, input, *weight, *bias, {.stream = stream}));
      return std::vector{y, *gradients.input, *gradients.weight, *gradients.bias};
    };
    const std::vector<Tensor> expected = step(later);

    // A capture fails if anything waits for the GPU, as a copy to the host does.
    std::vector<Tensor> captured;
    Graph graph(gpu, stream, [&] { captured = step(x); });
    weight.reset();
    bias.reset();
    // These would take the operands' memory, were it free.
    const std::vector others{gpu.zeros({outputs, 64}, stream), gpu.zeros({outputs}, stream)};
    graph.launch(stream);
    gpu.copy(later, x, stream);
    graph.launch(stream);
    for (size_t index = 0; index < expected.size(); ++index) {
      EXPECT(distance(captured[index], expected[index]) < 1e-6);
    }
  });
}

}  // namespace
}  // namespace funcol::test
