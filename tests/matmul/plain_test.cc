// Products of one rank's tensors.
#include <atomic>
#include <functional>
#include <stdexcept>

#include "model.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum Problem::Form;

std::vector<Problem> plain_problems() {
  const auto numbers = small_numbers;
  std::vector<Problem> problems;
  for (const auto& [m, k, n] : std::vector<std::array<int64_t, 3>>{{4, 5, 3},
                                                                   {6, 7, 5},
                                                                   {1, 5, 3},
                                                                   {4, 1, 3},
                                                                   {4, 5, 1},
                                                                   {1, 1, 1},
                                                                   {0, 5, 3},
                                                                   {4, 0, 3},
                                                                   {4, 5, 0}}) {
    problems.push_back({kMm, numbers({m, k}, 1), numbers({k, n}, 2)});
    for (const Shape& bias : std::vector<Shape>{{}, {1}, {n}, {1, n}, {m, 1}, {m, n}}) {
      problems.push_back({kMm, numbers({m, k}, 1), numbers({k, n}, 2), numbers(bias, 3)});
    }
    problems.push_back({kLinear, numbers({k}, 1), numbers({n, k}, 2), numbers({n}, 3)});
    problems.push_back({kLinear, numbers({2, m, k}, 1), numbers({n, k}, 2), numbers({n}, 3)});
    problems.push_back({kLinear, numbers({m, k}, 1), numbers({n, k}, 2)});
    problems.push_back(
        {kGrouped, numbers({m, k}, 1), numbers({4, k, n}, 2), {}, {0, m / 2, m / 2, m}});
    for (const int64_t batches : {0, 3}) {
      problems.push_back({kBatched, numbers({batches, m, k}, 1), numbers({batches, k, n}, 2)});
    }
    problems.push_back({kGrouped, numbers({m + 2, k}, 1), numbers({1, k, n}, 2), {}, {m}});
  }
  return problems;
}

// The same values, stored in one of three ways.
Tensor stored(const Array& array, int way, DType dtype) {
  const Tensor dense = ok(owned(array).to(dtype));
  if (way == 0 || dense.ndim() == 0) return dense;
  if (way == 1) return ok(ok(ok(dense.transpose(0, -1)).clone()).transpose(0, -1));
  Shape doubled = array.shape;
  doubled.push_back(2);
  return ok(ok(ok(ok(dense.unsqueeze(-1)).expand(doubled)).clone()).select(-1, 1));
}

TEST_CASE("Products and their gradients are right for any shape, strides and dtype", "[ranks1]") {
  using enum DType;
  const auto dtypes = GENERATE(std::pair(kFloat32, kFloat32), std::pair(kFloat64, kFloat64),
                               std::pair(kFloat16, kFloat16), std::pair(kBFloat16, kBFloat16),
                               std::pair(kFloat32, kFloat16), std::pair(kFloat32, kBFloat16));
  const DType dtype = dtypes.first;
  const DType of_weight = dtypes.second;
  on_ranks(1, [&](const ProcessGroup& /*world*/) {
    const auto check = [&](const std::optional<Tensor>& got, const Array& expected) {
      EXPECT(got.value().dtype() == dtype);
      expect_tensor(ok(got.value().to(DType::kFloat32)), expected);
    };
    for (const Problem& problem : plain_problems()) {
      const Array gradient = small_numbers(result_shape(problem), 4);
      const Solution expected = solve(problem, gradient);
      for (int way = 0; way < 3; ++way) {
        const auto bias =
            problem.bias ? std::optional(stored(*problem.bias, way, way == 0 ? dtype : of_weight))
                         : std::nullopt;
        const Attempt<Tensor> got = attempt(problem, stored(problem.input, way, dtype),
                                            stored(problem.weight, (way + 1) % 3, of_weight), bias,
                                            stored(gradient, way, dtype));
        check(got.result, expected.result);
        check(got.gradients.input, expected.input);
        check(got.gradients.weight, expected.weight);
        if (bias) check(got.gradients.bias, expected.bias);
      }
    }
  });
}

TEST_CASE("16-bit products add in 32 bits", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Tensor ones = ok(ok(tensor_of<float>({1}).to(DType::kBFloat16)).expand({1, 1024}));
    expect_tensor(ok(ok(linear(ones, ones)).to(DType::kFloat32)), {{1, 1}, {1024}});
  });
}

class Scripted final : public Wrapper {
 public:
  using Script = std::function<absl::StatusOr<Tensor>(const Product&)>;
  explicit Scripted(Script script) : script_(std::move(script)) {}

  std::string describe() const override { return "scripted"; }
  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    return script_(product);
  }

 private:
  Script script_;
};

TEST_CASE("A product that makes no sense is refused, with its place", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Tensor x = owned(small_numbers({4, 32}, 0));
    const Tensor w = owned(small_numbers({32, 3}, 0));
    const Tensor experts = owned(small_numbers({2, 32, 3}, 0));
    expect_error(mm(x, x), kRefused, {"mm at", "plain_test.cc", "[4, 32]", "[M, K] and [K, N]"});
    expect_error(linear(x, w), kRefused, {"[..., K] and [N, K]"});
    expect_error(linear(owned(pattern({}, 0)), w), kRefused, {"[]"});
    expect_error(addmm(owned(pattern({4}, 0)), x, w), kRefused, {"the bias [4]", "[4, 3]"});
    expect_error(mm(x, w.to(DType::kFloat64)), kRefused, {"different dtypes"});
    expect_error(mm(x.to(DType::kBFloat16), w), kRefused, {"different dtypes"});
    expect_error(mm(x.to(DType::kBFloat16), w.to(DType::kFloat16)), kRefused, {"different dtypes"});
    expect_error(bmm(x.unsqueeze(0), experts), kRefused, {"[B, M, K] and [B, K, N]"});
    expect_error(mm(Tensor::zeros({4, 32}, DType::kInt32, {x.device()}), w), kRefused,
                 {"not a float"});
    expect_error(mm(meta({4, 32}), w), kRefused, {"meta"});
    expect_error(mm(x.select(5, 0), w), kRefused, {"dim 5"});
    expect_error(mm_adjoint(x, x, w), kRefused, {"the gradient is [4, 32]"});
    expect_error(grouped_mm(x, w, {4}), kRefused, {"[E, K, N]"});
    expect_error(grouped_mm(x, experts, {4}), kRefused, {"1 offsets for 2"});
    for (const Shape& offsets : std::vector<Shape>{{3, 2}, {-1, 2}, {2, 5}}) {
      expect_error(grouped_mm(x, experts, offsets), kRefused, {"do not rise"});
    }
    expect_error(mm(x.wrapped(mxfp8_wrapper()), w.wrapped(float8_wrapper())), kRefused,
                 {"different wrappers", "\"mxfp8 e4m3\"", "\"float8 e4m3\""});
    expect_error(mm(x.wrapped(float8_wrapper({.weight_only = true})), w.wrapped(float8_wrapper())),
                 kRefused, {"different wrappers", "weight only"});

    const auto by = [&](const Scripted::Script& script) {
      return mm(x, w.wrapped(std::make_shared<Scripted>(script)));
    };
    expect_error(by([](const Product& product) { return product.left.values; }), kRefused,
                 {"the wrapper gave float32[4, 32]", "not float32[4, 3]"});
    expect_error(by([](const Product&) -> Tensor { throw std::runtime_error("no kernel"); }),
                 absl::StatusCode::kUnknown, {"no kernel"});
  });
}

TEST_CASE("A product of a result from wait_on has the error that its call meets later",
          "[ranks2]") {
  std::atomic<bool> multiplied = false;
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const Tensor x = owned(pattern({2, 2}, 0));
    ok(mm(all_reduce(x, ReduceOp::kSum, world).wait(), x));
    if (world.rank() == 1) {
      // On the host, wait_on waits for this rank and gives the error itself.
      if (on_gpus()) wait_until([&] { return multiplied.load(); });
      return expect_error(all_reduce(x.reshape({4}), ReduceOp::kSum, world), kDisagreed);
    }
    const Future<Tensor> sum = all_reduce(x, ReduceOp::kSum, world);
    const absl::StatusOr<Tensor> early = sum.wait_on(Stream());
    const absl::StatusOr<Tensor> product = mm(early, x);
    multiplied = true;
    EXPECT(product.ok() == on_gpus());
    expect_error(product.ok() ? product->to(Device::cpu()) : product, kDisagreed);
    expect_error(mm(x, early), kDisagreed);
  });
}

TEST_CASE("A bias does not write into memory that a wrapper has kept", "[ranks1]") {
  on_ranks(1, [](const ProcessGroup& /*world*/) {
    const Array values = small_numbers({2, 2}, 0);
    const Tensor kept = owned(values);
    const Tensor w = kept.wrapped(std::make_shared<Scripted>([&](const Product&) { return kept; }));
    expect_tensor(ok(addmm(kept, kept, w)), sum({values, values}));
    expect_tensor(kept, values);
  });
}

}  // namespace
}  // namespace funcol::test
