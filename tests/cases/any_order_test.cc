#include <bit>

#include "cases/compare.h"
#include "cases/float_format.h"
#include "cases/program/reference.h"
#include "stress/random.h"
#include "support/catch.h"

namespace funcol::test {
namespace {

using namespace tools;
using enum DType;
using enum ReduceOp;

constexpr int64_t kCount = 500;

Step all_reduce_step(int ranks, DType dtype, ReduceOp op) {
  Step step = {.call = Call::kAllReduce, .mesh_dims = {"dp"}, .op = op, .any_order = true};
  for (uint32_t seed = 0; std::ssize(step.parts) < ranks; ++seed) {
    const Fill fill = op == kProduct ? Fill::kFactors : Fill::kAddends;
    step.parts.push_back({{{.dtype = dtype, .shape = {kCount}, .fill = fill, .seed = seed}}});
  }
  return step;
}

Plan plan_of(const Step& step) {
  return Plan::of({*MeshSpec::make({"dp"}, {static_cast<int>(step.parts.size())}, {}), {step}})
      .value();
}

// As NCCL folds: in any order, rounding at each step, with each term of an average scaled first.
Array folded_roughly(const Step& step, const std::vector<int>& order) {
  const DType dtype = step.parts[0].inputs[0].dtype;
  const FloatFormat format = float_format(dtype);
  const auto rounded = [&](double value) {
    return decode_float(encode_float(value, format), format);
  };
  const double scale = step.op == kAvg ? rounded(1.0 / static_cast<double>(step.parts.size())) : 1;
  std::vector<double> totals(kCount, step.op == kProduct ? 1 : 0);
  for (const int rank : order) {
    const Array terms = input_values(step.parts[rank].inputs[0], Damage::kIgnored);
    for (int64_t index = 0; index < kCount; ++index) {
      const double term = rounded(scale * decode_float(terms.bits(index), format));
      totals[index] = rounded(step.op == kProduct ? totals[index] * term : totals[index] + term);
    }
  }
  Array result = Array::zeros(dtype, {kCount});
  for (int64_t index = 0; index < kCount; ++index)
    result.set_bits(index, encode_float(totals[index], format));
  return result;
}

TEST_CASE("a reduction in any order accepts every order and rounding, but no lost term") {
  const DType dtype = GENERATE(kFloat16, kBFloat16, kFloat32, kFloat64);
  const ReduceOp op = GENERATE(kSum, kAvg, kProduct);
  Random random(1);
  for (int ranks = 2; ranks <= kMostExactTerms; ++ranks) {
    INFO(dtype << " " << op << " on " << ranks);
    const Step step = all_reduce_step(ranks, dtype, op);
    const Plan plan = plan_of(step);
    const Leniency leniency = plan.role(0, 0).results[0].leniency();
    CHECK((leniency.tolerance == 0) ==
          (op != kAvg || std::has_single_bit(static_cast<unsigned>(ranks))));
    Reference reference(plan);
    const Array& want = reference.result(0, 0, 0);
    std::vector<int> order = random.permutation(ranks);
    REQUIRE_OK(compare_elements(folded_roughly(step, order).bytes, want, leniency));
    order.pop_back();
    CHECK(absl::IsDataLoss(compare_elements(folded_roughly(step, order).bytes, want, leniency)));
  }
}

TEST_CASE("a reproducible average has no tolerance") {
  Step step = all_reduce_step(3, kFloat32, kAvg);
  CHECK(!plan_of(step).arguments(0, 0, {}).reproducible);
  step.any_order = false;
  CHECK(plan_of(step).arguments(0, 0, {}).reproducible);
  CHECK(plan_of(step).role(0, 0).results[0].tolerance == 0);
}

TEST_CASE("floats are not chained where the order could show") {
  Step next = {.call = Call::kAllReduce,
               .mesh_dims = {"dp"},
               .parts = std::vector<Part>(3, {{{.link = Link{}}}})};
  CHECK(contains(message_of(plan_of(all_reduce_step(3, kFloat32, kAvg)).add(next)), "not exact"));
  REQUIRE_OK(plan_of(all_reduce_step(3, kFloat32, kSum)).add(next));
  next.any_order = true;
  CHECK(contains(message_of(plan_of(all_reduce_step(3, kFloat32, kSum)).add(next)),
                 "cannot be earlier"));
  REQUIRE_OK(plan_of(all_reduce_step(3, kInt32, kAvg)).add(next));
}

}  // namespace
}  // namespace funcol::test
