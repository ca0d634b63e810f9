// Ranks that differ in a product hear of it, and a refused product keeps its place.
#include <stdexcept>
#include <string>

#include "model.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

DeviceMesh square_of(const ProcessGroup& world) {
  return ok(DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}));
}

// Replicated along "dp".
DTensor numbers_on(const DeviceMesh& mesh, const Shape& shape, const Placement& along_tp) {
  return ok(distribute_tensor(owned(small_numbers(shape, 1)), mesh, {Replicate(), along_tp}));
}

TEST_CASE("Ranks compare the offsets of a grouped product, whatever it moves", "[ranks4]") {
  const bool adjoint = GENERATE(false, true);
  // With Shard(0), the odd rank would gather the rows while the others would not.
  const Placement rows = GENERATE(Placement(), Placement(Shard(0)), Placement(Shard(1)));
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    const DTensor x = numbers_on(mesh, {6, 4}, rows);
    const DTensor experts = numbers_on(mesh, {2, 4, 4}, Shard(0));
    ok(world.barrier());
    const Shape offsets{world.rank() == 2 ? 1 : 3, 6};
    expect_error(adjoint ? status_of(grouped_mm_adjoint(x, x, experts, offsets))
                         : status_of(grouped_mm(x, experts, offsets)),
                 kDisagreed,
                 {"ranks 0, 1, 3 called", "offsets [3, 6]", "rank 2 called", "offsets [1, 6]"});
  });
}

TEST_CASE("Ranks compare the wrapper of a product that moves nothing", "[ranks2]") {
  const auto other = GENERATE(float8_wrapper(), mxfp8_wrapper({.weight_only = true}),
                              std::shared_ptr<const Wrapper>());
  on_failing_ranks(2, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 1}, {"tp", 2}}));
    const DTensor x = numbers_on(mesh, {2, 64}, Shard(1));
    const DTensor weight = x.wrapped(world.rank() == 0 ? mxfp8_wrapper() : other);
    expect_error(full_tensor(linear(x, weight)), kDisagreed, {"wrapped as \"mxfp8 e4m3\""});
  });
}

TEST_CASE("Ranks compare which gradients of a grouped product they want", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const DeviceMesh mesh = ok(DeviceMesh::create(world, {{"dp", 1}, {"tp", 2}}));
    const DTensor x = numbers_on(mesh, {6, 4}, Replicate());
    expect_error(grouped_mm_adjoint(x, x, numbers_on(mesh, {2, 4, 4}, Shard(0)), {3, 6},
                                    {.input = world.rank() == 0}),
                 kDisagreed, {"no input gradient"});
  });
}

class FailsOnRequest final : public Wrapper {
 public:
  explicit FailsOnRequest(bool fails) : fails_(fails) {}

  std::string describe() const override { return "fragile"; }
  absl::StatusOr<Tensor> multiply(const Product& product) const override {
    if (fails_) throw std::runtime_error("no kernel");
    return plain_product(product);
  }

 private:
  bool fails_;
};

TEST_CASE("A product that fails on one rank is not paired with that rank's next", "[ranks4]") {
  enum Fault { kShape, kAdjointShape, kOperand, kWrapper };
  const Fault fault = GENERATE(kShape, kAdjointShape, kOperand, kWrapper);
  // Either the product gathers its input, or it moves nothing.
  const Placement weights = GENERATE(Placement(Shard(0)), Placement(Shard(1)));
  on_failing_ranks(4, [&](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    const DTensor x = numbers_on(mesh, {4, 4}, Shard(1));
    const DTensor weight = numbers_on(mesh, {4, 4}, weights);
    const DTensor misfit = numbers_on(mesh, {4, 6}, Shard(1));
    ok(world.barrier());
    const auto product = [&](bool faulty) -> absl::StatusOr<DTensor> {
      if (fault == kWrapper)
        return linear(x, weight.wrapped(std::make_shared<FailsOnRequest>(faulty)));
      if (fault == kAdjointShape) {
        const auto made = linear_adjoint(faulty ? misfit : x, x, weight);
        if (!made.ok()) return made.status();
        return *made->input;
      }
      if (!faulty) return linear(x, weight);
      if (fault == kShape) return linear(misfit, weight);
      return linear(absl::StatusOr<DTensor>(absl::NotFoundError("no batch")), weight);
    };
    const char* causes[] = {"the input [4, 6]", "the gradient is [4, 6]", "no batch", "no kernel"};
    if (world.rank() == 3) {
      EXPECT(!product(true).ok());
    } else if (fault == kWrapper) {
      // Each wrapped product blocks for all ranks, and a wrapper fails only after they have met.
      ok(product(false));
    }
    // Rank 3's peers along "tp" and "dp" both hear of it.
    const absl::Status outcome =
        status_of(all_reduce(full_tensor(product(false)), ReduceOp::kSum, {mesh, "dp"}));
    EXPECT(!outcome.ok());
    if (world.rank() != 0) expect_error(outcome, kDisagreed, {causes[fault]});
    ok(world.barrier());
  });
}

TEST_CASE("A mesh stays usable after products that every rank refuses", "[ranks4]") {
  on_ranks(4, [](const ProcessGroup& world) {
    const DeviceMesh mesh = square_of(world);
    const DTensor x = numbers_on(mesh, {4, 4}, Shard(1));
    const DTensor experts = numbers_on(mesh, {2, 4, 4}, Shard(0));
    expect_error(grouped_mm(x, experts, {2, 5 + world.rank()}), kRefused, {"do not rise"});
    expect_error(mm(mm(x, experts), x), kRefused, {"are not [M, K]"});
    expect_error(mm(x, x.wrapped(mxfp8_wrapper())), kRefused, {"whole blocks"});
    expect_error(quantize_float8(x), kRefused, {"does not have float8_wrapper"});
    expect_error(grouped_mm(x, experts, {2, 4}, {.timeout = absl::ZeroDuration()}), kRefused,
                 {"not positive"});
    const Problem problem{
        Problem::Form::kGrouped, small_numbers({4, 4}, 1), small_numbers({2, 4, 4}, 1), {}, {1, 4}};
    expect_tensor(ok(full_tensor(grouped_mm(x, experts, problem.offsets))),
                  solve(problem, problem.input).result);
    expect_usable(ok(mesh.group("dp")));
  });
}

TEST_CASE("A refused quantisation does not take its scale from the peer's earlier one",
          "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const Tensor piece = tensor_of<float>({1});
    if (world.rank() == 0) expect_error(quantize_float8(piece, world), kRefused);
    expect_error(quantize_float8(piece.wrapped(float8_wrapper()), world), kDisagreed,
                 {"does not have float8_wrapper"});
  });
}

}  // namespace
}  // namespace funcol::test
