#include <ATen/ops/_make_dual.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/autograd.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "funcol/torch.h"
#include "support.h"

namespace funcol::test {
namespace {

namespace ft = libtorch;
using Tensors = std::vector<at::Tensor>;
using Shapes = std::vector<Shape>;

constexpr int kRanks = 3;
constexpr int kRoot = 1;

at::Tensor loss_of(const at::Tensor& y, int rank) {
  return y.square().mul(counting(y.sizes(), rank + 1)).sum();
}

// The gradient of `loss`, and then the gradient of a function of that.
std::pair<Tensors, Tensors> two_derivatives(const at::Tensor& loss, const Tensors& xs) {
  const auto derive = [&](const at::Tensor& of) {
    Tensors gradients = torch::autograd::grad({of}, xs, {}, true, true, /*allow_unused=*/true);
    for (size_t i = 0; i < xs.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = at::zeros_like(xs[i]);
    }
    return gradients;
  };
  const Tensors first = derive(loss);
  at::Tensor penalty = counting({});
  for (const at::Tensor& gradient : first) penalty = penalty.add(gradient.square().sum());
  return {first, derive(penalty)};
}

// Compares `call` with `model`, which gives a rank's result by torch's own operators on all ranks'
// inputs, and which torch differentiates for the sum of the ranks' losses.
void check_against(const Shapes& shapes,
                   const std::function<at::Tensor(const at::Tensor&, const ProcessGroup&)>& call,
                   const std::function<at::Tensor(const Tensors&, int)>& model) {
  const auto input = [&](int rank) { return counting(shapes[rank], 7 * rank).requires_grad_(); };
  const Tensors xs = {input(0), input(1), input(2)};
  Tensors ys;
  at::Tensor loss = counting({});
  for (int rank = 0; rank < kRanks; ++rank) {
    ys.push_back(model(xs, rank));
    loss = loss.add(loss_of(ys.back(), rank));
  }
  const auto expected = two_derivatives(loss, xs);
  on_ranks_of_any_device(kRanks, [&](const ProcessGroup& world) {
    const int rank = world.rank();
    const at::Tensor x = input(rank);
    const at::Tensor y = call(x, world);
    EXPECT(y.equal(ys[rank]));
    const auto got = two_derivatives(loss_of(y, rank), {x});
    EXPECT(got.first[0].sizes() == x.sizes());
    EXPECT(got.first[0].allclose(expected.first[rank], 1e-12));
    EXPECT(got.second[0].allclose(expected.second[rank], 1e-12));
  });
}

const Shapes& even_shapes() {
  static const Shapes shapes(kRanks, {3, 6});
  return shapes;
}

at::Tensor reduced(const Tensors& xs, ReduceOp op) {
  return at::stack(xs).sum(0).div(op == ReduceOp::kAvg ? kRanks : 1);
}

at::Tensor on_root(const at::Tensor& y, int rank) { return rank == kRoot ? y : at::zeros_like(y); }

TEST_CASE("Reductions and their derivatives match one process", "[any-device]") {
  const ReduceOp op = GENERATE(ReduceOp::kSum, ReduceOp::kAvg);
  check_against(
      even_shapes(), [&](auto& x, auto& world) { return ft::all_reduce(x.t(), op, world); },
      [&](auto& xs, int) { return reduced(xs, op).t(); });
  check_against(
      even_shapes(), [&](auto& x, auto& world) { return ft::reduce(x, op, kRoot, world); },
      [&](auto& xs, int rank) { return on_root(reduced(xs, op), rank); });
  for (const Shape& sizes : {Shape{}, Shape{4, 0, 2}}) {
    check_against(
        even_shapes(),
        [&](auto& x, auto& world) {
          return ft::reduce_scatter_tensor(x, op, -1, world, {.sizes = sizes});
        },
        [&](auto& xs, int rank) {
          return reduced(xs, op).split_with_sizes(sizes.empty() ? Shape{2, 2, 2} : sizes, 1)[rank];
        });
  }
}

TEST_CASE("Pre-multiplied sums and their derivatives match one process", "[any-device]") {
  using ReduceOp::kSum;
  const auto factor = [](const ProcessGroup& world) { return world.rank() + 2.0; };
  const auto total = [](const Tensors& xs) { return xs[0].mul(2).add(xs[1], 3).add(xs[2], 4); };
  check_against(
      even_shapes(),
      [&](auto& x, auto& world) {
        return ft::all_reduce(x, kSum, world, {.premultiplier = factor(world)});
      },
      [&](auto& xs, int) { return total(xs); });
  check_against(
      even_shapes(),
      [&](auto& x, auto& world) {
        return ft::reduce(x, kSum, kRoot, world, {.premultiplier = factor(world)});
      },
      [&](auto& xs, int rank) { return on_root(total(xs), rank); });
  check_against(
      even_shapes(),
      [&](auto& x, auto& world) {
        return ft::reduce_scatter_tensor(x, kSum, 0, world, {.premultiplier = factor(world)});
      },
      [&](auto& xs, int rank) { return total(xs).narrow(0, rank, 1); });
}

TEST_CASE("Gathers and their derivatives match one process", "[any-device]") {
  const bool uneven = GENERATE(false, true);
  const Shapes shapes = uneven ? Shapes{{2, 3}, {2, 0}, {2, 1}} : even_shapes();
  check_against(
      shapes,
      [&](auto& x, auto& world) {
        // Only one rank knows the sizes.
        const Shape sizes = uneven && world.rank() == 0 ? Shape{3, 0, 1} : Shape{};
        return ft::all_gather_tensor(x, -1, world, {.uneven = uneven, .sizes = sizes});
      },
      [](auto& xs, int) { return at::cat(xs, 1); });
  check_against(
      shapes,
      [&](auto& x, auto& world) { return ft::gather(x, 1, kRoot, world, {.uneven = uneven}); },
      [](auto& xs, int rank) { return on_root(at::cat(xs, 1), rank); });
  check_against(
      Shapes(kRanks),
      [&](auto& x, auto& world) { return ft::all_gather_tensor(x, 0, world, {.uneven = uneven}); },
      [](auto& xs, int) { return at::stack(xs); });
}

TEST_CASE("Broadcast, scatter and permute and their derivatives match one process",
          "[any-device]") {
  check_against(
      even_shapes(), [](auto& x, auto& world) { return ft::broadcast(x, kRoot, world); },
      [](auto& xs, int) { return xs[kRoot]; });
  check_against(
      even_shapes(), [](auto& x, auto& world) { return ft::scatter(x, 1, kRoot, world); },
      [](auto& xs, int rank) { return xs[kRoot].chunk(kRanks, 1)[rank]; });
  check_against(
      even_shapes(),
      [](auto& x, auto& world) { return ft::scatter(x, 1, kRoot, world, {.sizes = {0, 1, 5}}); },
      [](auto& xs, int rank) { return xs[kRoot].split_with_sizes({0, 1, 5}, 1)[rank]; });
  check_against(
      even_shapes(), [](auto& x, auto& world) { return ft::permute_tensor(x, {1, 2, 0}, world); },
      [](auto& xs, int rank) { return xs[(rank + 2) % kRanks]; });
}

TEST_CASE("all_to_all_single and its derivatives match one process", "[any-device]") {
  const auto model = [](const Shapes& splits) {
    return [splits](const Tensors& xs, int rank) {
      Tensors pieces;
      for (int peer = 0; peer < kRanks; ++peer) {
        pieces.push_back(xs[peer].split_with_sizes(splits[peer])[rank]);
      }
      return at::cat(pieces);
    };
  };
  check_against(
      even_shapes(), [](auto& x, auto& world) { return ft::all_to_all_single(x, world); },
      model(Shapes(kRanks, {1, 1, 1})));
  // Rank 0 gives only its input splits, rank 1 both, and rank 2 only its output splits.
  const AllToAllSingleOptions options[] = {{.input_splits = {1, 0, 3}},
                                           {.input_splits = {0, 0, 0}, .output_splits = {0, 0, 2}},
                                           {.output_splits = {3, 0, 2}}};
  check_against(
      {{4, 2}, {0, 2}, {6, 2}},
      [&](auto& x, auto& world) { return ft::all_to_all_single(x, world, options[world.rank()]); },
      model({{1, 0, 3}, {0, 0, 0}, {2, 2, 2}}));
}

TEST_CASE("A reduction that is not linear runs forward, and throws in backward") {
  on_ranks(2, [](const ProcessGroup& world) {
    const at::Tensor x = counting({4}, world.rank()).requires_grad_();
    EXPECT(ft::all_reduce(x, ReduceOp::kMax, world).equal(counting({4}, 1)));
    for (const at::Tensor& y : {ft::all_reduce(x, ReduceOp::kMax, world),
                                ft::reduce_scatter_tensor(x, ReduceOp::kProduct, 0, world),
                                ft::reduce(x, ReduceOp::kMin, 0, world)}) {
      expect_error(thrown_by([&] { y.sum().backward(); }), kRefused, {"has no adjoint"});
    }
    expect_usable(world);
  });
}

TEST_CASE("A forward-mode tangent is refused, not dropped") {
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const at::Tensor x = at::_make_dual(counting({2}), counting({2}), level);
  on_ranks(1, [&](const ProcessGroup& world) {
    std::string message;
    try {
      ft::all_reduce(x, ReduceOp::kSum, world);
    } catch (const c10::Error& error) {
      message = error.what();
    }
    EXPECT(contains(message, "jvp is not implemented"));
  });
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_CASE("Writing a result in place changes neither the input nor another rank's result",
          "[any-device]") {
  // Large enough for the ranks to share one result.
  const Shape shape = {1 << 18};
  on_ranks_of_any_device(kRanks, [&](const ProcessGroup& world) {
    const at::Tensor x = counting(shape).requires_grad_();
    const Tensors ys = {ft::all_reduce(x, ReduceOp::kAvg, world), ft::broadcast(x, kRoot, world),
                        ft::all_gather_tensor(x, 0, world)};
    for (const at::Tensor& y : ys) y.add_(world.rank() + 1);
    ok(barrier(world));
    for (const at::Tensor& y : ys) {
      EXPECT(y.narrow(0, 0, shape[0]).equal(counting(shape, world.rank() + 1)));
    }
    EXPECT(x.equal(counting(shape)));
    ys[0].sum().backward();
    EXPECT(x.grad().eq(1).all().item<bool>());
  });
}

TEST_CASE("Calls follow torch's current stream, forward and backward", "[.cuda]") {
  constexpr int kSide = 2048;
  const c10::Device device = torch_device();
  const c10::impl::VirtualGuardImpl streams(device.type());
  const c10::StreamGuard side_stream(streams.getStreamFromGlobalPool(device));
  on_ranks_of_any_device(kRanks, [&](const ProcessGroup& world) {
    const at::Tensor identity = at::eye(kSide, counting({}).options());
    // The stream falls milliseconds behind the host, so whatever overtakes it reads garbage.
    const auto slowly = [&](at::Tensor x) {
      for (int step = 0; step < 10; ++step) x = x.matmul(identity);
      return x;
    };
    for (int round = 0; round < 3; ++round) {
      const at::Tensor x = counting({kSide, kSide}, round + world.rank() - 1).requires_grad_();
      const at::Tensor y = ft::all_reduce(slowly(x), ReduceOp::kSum, world);
      slowly(y).mul(round + 1).sum().backward();
      EXPECT(y.equal(counting({kSide, kSide}, round).mul(kRanks)));
      EXPECT(x.grad().eq(kRanks * (round + 1)).all().item<bool>());
    }
  });
}

TEST_CASE("A tensor that one rank cannot convert is an error on all ranks") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    const at::Tensor x = counting({4}).to(world.rank() == 0 ? at::kComplexHalf : at::kInt);
    const absl::Status status = thrown_by([&] { ft::all_reduce(x, ReduceOp::kSum, world); });
    expect_error(status, world.rank() == 0 ? kRefused : kDisagreed,
                 {world.rank() == 0 ? "ComplexHalf" : "autograd_test.cc"});
  });
}

}  // namespace
}  // namespace funcol::test
