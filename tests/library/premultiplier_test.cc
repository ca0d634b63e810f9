// The option `premultiplier`.
#include <algorithm>
#include <vector>

#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {
namespace {

using enum ReduceOp;

constexpr int kTerms = 3;
constexpr float kFactors[kTerms] = {0.5, -2, 3};

Array weighted_sum(std::vector<Array> terms) {
  for (int rank = 0; rank < kTerms; ++rank) {
    for (float& value : terms[rank].values) value *= kFactors[rank];
  }
  return sum(terms);
}

TEST_CASE("Each rank's factor multiplies its input, in every call on tensors", "[ranks3]") {
  const int64_t columns = GENERATE(0, 3, 600, 120003);
  const std::vector<Array> all = patterns(kTerms, {kTerms, columns});
  const Array total = weighted_sum(all);
  on_ranks(kTerms, [&](const ProcessGroup& world) {
    const int rank = world.rank();
    const double factor = kFactors[rank];
    const Tensor x = rank == 1 ? borrowed(all[rank]) : owned(all[rank]);
    const Array share = chunk(total, 1, rank, kTerms);
    expect_tensor(ok(all_reduce(x, kSum, world, {.premultiplier = factor})), total);
    const Tensor turned = ok(all_reduce(x.transpose(0, 1), kSum, world,
                                        {.reproducible = true, .premultiplier = factor}));
    expect_tensor(ok(ok(turned.transpose(0, 1)).contiguous()), total);
    const Tensor at_root = ok(reduce(x, kSum, 2, world, {.premultiplier = factor}));
    if (rank == 2) expect_tensor(at_root, total);
    expect_tensor(ok(reduce_scatter_tensor(x, kSum, 1, world, {.premultiplier = factor})), share);
    const Shape sizes = {2, 0, 1};
    expect_tensor(
        ok(reduce_scatter_tensor(x, kSum, 0, world, {.sizes = sizes, .premultiplier = factor})),
        narrow(total, 0, rank == 0 ? 0 : 2, sizes[rank]));

    const std::vector<Tensor> list = {x, ok(x.to(DType::kFloat64)), x};
    const auto expect_list = [](std::vector<Tensor> results, const Array& each) {
      results.at(1) = ok(results.at(1).to(DType::kFloat32));
      expect_tensors(results, {each, each, each});
    };
    for (const bool reproducible : {false, true}) {
      expect_list(ok(all_reduce_coalesced(list, kSum, world,
                                          {.reproducible = reproducible, .premultiplier = factor})),
                  total);
    }
    expect_list(
        ok(reduce_scatter_tensor_coalesced(list, kSum, 1, world, {.premultiplier = factor})),
        share);
    expect_tensor(x, all[rank]);
  });
}

TEST_CASE("Each rank's factor multiplies its buffer once, in place or not", "[ranks3]") {
  const int64_t part = GENERATE(0, 1, 1500, 170001);
  const bool in_place = GENERATE(false, true);
  const std::vector<Array> all = patterns(kTerms, {kTerms * part});
  const Array total = weighted_sum(all);
  on_ranks(kTerms, [&](const ProcessGroup& world) {
    const int rank = world.rank();
    const BufferReduceOptions options{.premultiplier = kFactors[rank]};
    // `start` must write [first, first + count) of the total to its output, and nothing else.
    const auto check = [&](int64_t first, int64_t count, const auto& start) {
      Tensor input = owned(all[rank]);
      Tensor other = owned(all[rank]);
      Tensor& output = in_place ? input : other;
      const Buffer whole{ok(input.mutable_data()), input.numel(), input.dtype(), input.device()};
      ok(start(whole, Buffer{static_cast<float*>(ok(output.mutable_data())) + first, count,
                             input.dtype(), input.device()}));
      Array expected = all[rank];
      std::copy_n(total.values.begin() + first, count, expected.values.begin() + first);
      expect_tensor(output, expected);
      if (!in_place) expect_tensor(input, all[rank]);
    };
    check(0, kTerms * part,
          [&](Buffer in, Buffer out) { return world.all_reduce(in, out, kSum, options); });
    check(0, rank == 1 ? kTerms * part : 0,
          [&](Buffer in, Buffer out) { return world.reduce(in, out, kSum, 1, options); });
    check(rank * part, part,
          [&](Buffer in, Buffer out) { return world.reduce_scatter(in, out, kSum, options); });
    const Shape counts = {2 * part, 0, part};
    check(rank == 0 ? 0 : 2 * part, counts[rank], [&](Buffer in, Buffer out) {
      std::vector<ConstBuffer> pieces;
      const auto* next = static_cast<const float*>(in.data);
      for (const int64_t count : counts) {
        pieces.push_back({next, count, in.dtype, in.device});
        next += count;
      }
      return world.reduce_scatter(pieces, out, kSum, options);
    });
  });
}

TEST_CASE("A 16-bit term is multiplied in float32, and rounded before the sum", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const auto total = [&](float term, double factor) {
      const Tensor x = tensor_of<Float16>({Float16::from(term)});
      const Tensor y = ok(all_reduce(x, kSum, world, {.premultiplier = factor}));
      return static_cast<float>(values_of<Float16>(y).at(0));
    };
    // No float16 holds this factor.
    EXPECT(total(0x1p-10, 0x1p20) == 2048);
    // 2049 rounds to 2048, and so does the sum of that and 1.
    EXPECT(total(1, world.rank() == 0 ? 2049 : 1) == 2048);
  });
}

TEST_CASE("A premultiplier is refused with another op or dtype, and by adjoints", "[ranks2]") {
  on_ranks(2, [](const ProcessGroup& world) {
    const Tensor x = owned(pattern({2}, 0));
    const Tensor integers = tensor_of<int32_t>({1, 2});
    expect_error(all_reduce(x, kAvg, world, {.premultiplier = 2}), kRefused, {"not with avg"});
    expect_error(reduce(integers, kSum, 0, world, {.premultiplier = 2}), kRefused, {"not int32"});
    expect_error(reduce_scatter_tensor(x, kMax, 0, world, {.sizes = {2, 0}, .premultiplier = 2}),
                 kRefused, {"not with max"});
    expect_error(all_reduce_coalesced({x, integers}, kSum, world, {.premultiplier = 2}), kRefused,
                 {"not int32"});
    expect_error(all_reduce(x.view(DType::kFloat8E4M3), kSum, world, {.premultiplier = 2}),
                 kRefused, {"not reduced"});
    std::vector<int32_t> counts = {1, 2};
    expect_error(world.all_reduce(as_buffer(counts), as_buffer(counts), kSum, {.premultiplier = 2}),
                 kRefused, {"not int32"});

    const auto expect_no_adjoint = [](const auto& future) {
      expect_error(future, kRefused, {"takes no premultiplier"});
    };
    expect_no_adjoint(all_reduce_adjoint(x, kSum, world, {.premultiplier = 2}));
    expect_no_adjoint(all_reduce_coalesced_adjoint({x}, kSum, world, {.premultiplier = 2}));
    expect_no_adjoint(all_gather_tensor_adjoint(x, 0, world, {.premultiplier = 2}));
    expect_no_adjoint(all_gather_tensor_coalesced_adjoint({x}, 0, world, {.premultiplier = 2}));
    expect_no_adjoint(broadcast_adjoint(x, 0, world, {.premultiplier = 2}));
    expect_usable(world);
  });
}

TEST_CASE("A rank that gives no premultiplier disagrees with one that does", "[ranks2]") {
  on_failing_ranks(2, [](const ProcessGroup& world) {
    AllReduceOptions options;
    if (world.rank() == 0) options.premultiplier = 1;
    expect_error(all_reduce(owned(pattern({4}, 0)), kSum, world, options), kDisagreed,
                 {"sum, premultiplied"});
  });
}

TEST_CASE("Traces with different factors agree, and each replays its own", "[ranks3]") {
  const std::vector<Array> all = patterns(kTerms, {5});
  on_ranks(kTerms, [&](const ProcessGroup& world) {
    const Trace trace = [&] {
      const TraceScope scope;
      ok(all_reduce(owned(pattern({5}, 9)), kSum, world,
                    {.premultiplier = kFactors[world.rank()]}));
      return scope.trace();
    }();
    ok(compare_traces(trace, world));
    expect_tensors(ok(ok(trace.replay({owned(all[world.rank()])})).at(0)), {weighted_sum(all)});
  });
}

TEST_CASE("A dry run checks a premultiplier", "[host]") {
  const ProcessGroup world = ok(init_dry_run(0, 4));
  const Tensor x = meta({8}, DType::kComplex128);
  CHECK(ok(reduce_scatter_tensor(x, kSum, 0, world, {.premultiplier = 2})).nbytes() == 32);
  expect_error(all_reduce(x, kProduct, world, {.premultiplier = 2}), kRefused, {"premultiplier"});
}

}  // namespace
}  // namespace funcol::test
