#include "stress/random.h"
#include "stress/step_generator.h"
#include "support/catch.h"
#include "workload/compare.h"
#include "workload/float_format.h"
#include "workload/program/reference.h"

namespace funcol::test {
namespace {

using namespace tools;
using enum DType;
using enum ReduceOp;

constexpr int64_t kCount = 500;

Step all_reduce_step(int ranks, DType dtype, ReduceOp op) {
  Step step = {.call = Collective::kAllReduce, .mesh_dims = {"dp"}, .op = op, .any_order = true};
  for (uint32_t seed = 0; std::ssize(step.parts) < ranks; ++seed) {
    const Fill fill = exact_fill(dtype, op);
    step.parts.push_back({{{.dtype = dtype, .shape = {kCount}, .fill = fill, .seed = seed}}});
  }
  return step;
}

Plan plan_of(const Step& step) {
  return Plan::of({*MeshSpec::make({"dp"}, {static_cast<int>(step.parts.size())}, {}), {step}})
      .value();
}

// Folds the terms in `order`, rounding to `partial` at each step.
Array folded_in(DType partial, const Step& step, const std::vector<int>& order) {
  const DType dtype = step.parts[0].inputs[0].dtype;
  const auto rounded = [&](double value) {
    return decode_float(encode_float(value, float_format(partial)), float_format(partial));
  };
  std::vector<double> totals(kCount, step.op == kProduct ? 1 : 0);
  for (const int rank : order) {
    const Array terms = input_values(step.parts[rank].inputs[0], Damage::kIgnored);
    for (int64_t index = 0; index < kCount; ++index) {
      const double term = decode_float(terms.bits(index), float_format(dtype));
      totals[index] = rounded(step.op == kProduct ? totals[index] * term : totals[index] + term);
    }
  }
  const double divisor = step.op == kAvg ? static_cast<double>(step.parts.size()) : 1;
  Array result = Array::zeros(dtype, {kCount});
  for (int64_t index = 0; index < kCount; ++index) {
    result.set_bits(index, encode_float(rounded(totals[index] / divisor), float_format(dtype)));
  }
  return result;
}

TEST_CASE("a reduction in any order accepts every order, but no lost term or float16 partial sum") {
  const DType dtype = GENERATE(kFloat16, kBFloat16, kFloat32, kFloat64);
  const ReduceOp op = GENERATE(kSum, kAvg, kProduct);
  Random random(1);
  for (int ranks = 2; ranks <= kMostExactTerms; ++ranks) {
    INFO(dtype << " " << op << " on " << ranks);
    const Step step = all_reduce_step(ranks, dtype, op);
    const Plan plan = plan_of(step);
    Reference reference(plan);
    std::vector<int> order = random.permutation(ranks);
    const auto check_with = [&](DType partial) {
      return compare_elements(folded_in(partial, step, order).bytes, reference.result(0, 0, 0),
                              plan.role(0, 0).results[0].leniency());
    };
    const DType partial = dtype == kFloat16 ? kFloat32 : dtype;
    REQUIRE_OK(check_with(partial));
    if (dtype == kFloat16 && op != kProduct && ranks > 2) {
      CHECK(absl::IsDataLoss(check_with(kFloat16)));
    }
    order.pop_back();
    CHECK(absl::IsDataLoss(check_with(partial)));
  }
}

TEST_CASE("only a reduction that is not in any order is reproducible") {
  Step step = all_reduce_step(3, kFloat32, kAvg);
  CHECK(!plan_of(step).arguments(0, 0, {}).reproducible);
  step.any_order = false;
  CHECK(plan_of(step).arguments(0, 0, {}).reproducible);
}

TEST_CASE("floats are not chained where the order could show") {
  Step next = {.call = Collective::kAllReduce,
               .mesh_dims = {"dp"},
               .parts = std::vector<Part>(3, {{{.link = Link{}}}})};
  REQUIRE_OK(plan_of(all_reduce_step(3, kFloat32, kAvg)).add(next));
  next.any_order = true;
  CHECK(contains(message_of(plan_of(all_reduce_step(3, kFloat32, kSum)).add(next)),
                 "cannot be earlier"));
  REQUIRE_OK(plan_of(all_reduce_step(3, kInt32, kAvg)).add(next));
  next.op = kMax;
  REQUIRE_OK(plan_of(all_reduce_step(3, kFloat32, kSum)).add(next));
}

}  // namespace
}  // namespace funcol::test
