#include "workload/program/reference.h"

#include <cmath>
#include <string>
#include <vector>

#include "support/catch.h"
#include "workload/compare.h"
#include "workload/float_format.h"
#include "workload/program/fold.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;
using enum DType;
using enum ReduceOp;

Array array_of(DType dtype, const Shape& shape, const std::string& data) {
  return read_elements(Field::parse(data), dtype, shape);
}

// Folds a JSON list of single terms, and gives the result as JSON.
std::string folded(DType dtype, ReduceOp op, const std::string& terms) {
  const auto single = [dtype](const Field& term) { return read_elements(term, dtype, {}); };
  return elements_json(fold(Field::parse(terms).list(single), op)).text();
}

Input input_of(const Shape& shape, const std::string& data) {
  return {.dtype = kInt32, .shape = shape, .data = array_of(kInt32, shape, data)};
}

// A rank's results of the last step, each as its shape and its data.
std::string results_of(const Program& program, int rank) {
  const absl::StatusOr<Plan> plan = Plan::of(program);
  REQUIRE_OK(plan.status());
  Reference reference(*plan);
  const int step = plan->step_count() - 1;
  std::string all;
  for (int index = 0; index < std::ssize(plan->role(step, rank).results); ++index) {
    const TensorType& type = plan->role(step, rank).results[index].type;
    all += bracketed(type.shape);
    all += type.meta ? "meta" : elements_json(reference.result(step, rank, index)).text();
  }
  return all;
}

TEST_CASE("floats round to nearest, ties to even") {
  constexpr FloatFormat kHalf = float_format(kFloat16);
  CHECK(encode_float(1, kHalf) == 0x3c00);
  CHECK(encode_float(2049, kHalf) == 0x6800);
  CHECK(encode_float(2051, kHalf) == 0x6802);
  CHECK(encode_float(65519, kHalf) == 0x7bff);
  CHECK(encode_float(65520, kHalf) == 0x7c00);
  CHECK(encode_float(0x1p-25, kHalf) == 0);
  CHECK(encode_float(-0x1.01p-25, kHalf) == 0x8001);
  CHECK(encode_float(0x1.ffcp-15, kHalf) == 0x0400);
  CHECK(encode_float(257, float_format(kBFloat16)) == 0x4380);
  CHECK(encode_float(259, float_format(kBFloat16)) == 0x4382);
  CHECK(decode_float(0x8001, kHalf) == -0x1p-24);
  CHECK(decode_float(0xc0a0, float_format(kBFloat16)) == -5);
  CHECK(std::isnan(decode_float(0x7c01, kHalf)));
}

TEST_CASE("floats fold from the left, and 16-bit ones round once") {
  CHECK(folded(kFloat32, kSum, "[[16777216],[1],[1]]") == "[16777216.0]");
  CHECK(folded(kFloat32, kSum, "[[1],[1],[16777216]]") == "[16777218.0]");
  CHECK(folded(kFloat64, kSum, "[[1e16],[1],[-1e16]]") == "[0.0]");
  CHECK(folded(kBFloat16, kSum, "[[256],[1],[1],[1],[1]]") == "[260.0]");
  CHECK(folded(kBFloat16, kSum, "[[16777216],[1],[-16777216]]") == "[0.0]");
  CHECK(folded(kFloat16, kProduct, "[[512],[512],[0.125]]") == "[32768.0]");
  CHECK(folded(kFloat16, kAvg, "[[65504],[65504]]") == "[65504.0]");
  CHECK(folded(kFloat32, kAvg, "[[5],[0],[0]]") == "[1.6666666269302368]");
  CHECK(folded(kFloat32, kSum, "[[-0.0],[-0.0]]") == "[-0.0]");
}

TEST_CASE("NaN wins in min and max, and the earlier of equal terms stays") {
  const ReduceOp op = GENERATE(kMin, kMax);
  CHECK(folded(kFloat16, op, R"([[1],["0x7e00"],[2]])") == R"(["0x7e00"])");
  CHECK(folded(kFloat16, op, R"([["0x7e00"],[1]])") == R"(["0x7e00"])");
  CHECK(folded(kFloat64, op, "[[-0.0],[0]]") == "[-0.0]");
  CHECK(folded(kFloat64, op, "[[0],[-0.0]]") == "[0.0]");
  CHECK(folded(kFloat32, op, "[[2],[-3],[5]]") == (op == kMin ? "[-3.0]" : "[5.0]"));
}

TEST_CASE("integers wrap, and their average is the exact mean, toward zero") {
  CHECK(folded(kInt8, kSum, "[[100],[100]]") == "[-56]");
  CHECK(folded(kInt8, kAvg, "[[100],[100],[0]]") == "[66]");
  CHECK(folded(kUInt8, kAvg, "[[200],[101]]") == "[150]");
  CHECK(folded(kInt32, kAvg, "[[4],[-1]]") == "[1]");
  CHECK(folded(kInt32, kAvg, "[[-4],[1]]") == "[-1]");
  CHECK(folded(kInt64, kAvg, "[[9223372036854775807],[9223372036854775806]]") ==
        "[9223372036854775806]");
  CHECK(folded(kInt64, kAvg, "[[-9223372036854775808],[-9223372036854775807]]") ==
        "[-9223372036854775807]");
  CHECK(folded(kInt32, kProduct, "[[65536],[65537]]") == "[65536]");
  CHECK(folded(kInt64, kSum, "[[9223372036854775807],[1]]") == "[-9223372036854775808]");
  CHECK(folded(kUInt8, kMax, "[[200],[100]]") == "[200]");
  CHECK(folded(kInt8, kMin, "[[100],[-100]]") == "[-100]");
  CHECK(folded(kInt16, kSum, "[[32767],[1]]") == "[-32768]");
  CHECK(folded(kUInt16, kProduct, "[[65535],[65535]]") == "[1]");
  CHECK(folded(kUInt32, kMin, "[[2147483648],[1]]") == "[1]");
  CHECK(folded(kUInt64, kMax, "[[9223372036854775809],[1]]") == "[9223372036854775809]");
  CHECK(folded(kUInt64, kAvg, "[[18446744073709551615],[18446744073709551614]]") ==
        "[18446744073709551614]");
  CHECK(folded(kInt32, kBitAnd, "[[12],[10]]") == "[8]");
  CHECK(folded(kInt32, kBitOr, "[[12],[10]]") == "[14]");
  CHECK(folded(kInt32, kBitXor, "[[12],[10]]") == "[6]");
}

TEST_CASE("an average can be over more ranks than there are terms") {
  for (const DType dtype : {kInt32, kBFloat16, kFloat64}) {
    const std::vector<Array> terms = {array_of(dtype, {}, "[-20]"), array_of(dtype, {}, "[4]")};
    CHECK(fold(terms, kAvg, 8) == array_of(dtype, {}, "[-2]"));
  }
}

TEST_CASE("a result with the right values is still wrong in the wrong storage") {
  const Array want = Array::zeros(kInt32, {2, 2});
  const auto problem = [&](const absl::StatusOr<Tensor>& got, Device device = Device::cpu()) {
    const absl::Status status = compare(got.value(), want, device);
    return absl::IsDataLoss(status) ? message_of(status) : status.ToString();
  };
  std::vector<int32_t> zeros(4);
  const Tensor right = Tensor::from_values<int32_t>(zeros, want.shape).value();
  CHECK(problem(right) == "OK");
  CHECK(contains(problem(right, Device::cuda(0)), "got a tensor on cpu"));
  CHECK(contains(problem(right.transpose(0, 1)), "not row-major"));
  CHECK(contains(problem(Tensor::meta(want.shape, kInt32)), "got a meta tensor"));
  CHECK(contains(problem(Tensor::from_blob(zeros.data(), want.shape, kInt32)), "borrowed memory"));
}

TEST_CASE("bools fold logically") {
  for (const ReduceOp op : {kSum, kMax, kBitOr}) CHECK(folded(kBool, op, "[[1],[1],[0]]") == "[1]");
  for (const ReduceOp op : {kProduct, kMin, kBitAnd})
    CHECK(folded(kBool, op, "[[1],[0]]") == "[0]");
  CHECK(folded(kBool, kBitXor, "[[1],[1],[0]]") == "[0]");
  CHECK(!can_fold(kBool, kAvg));
  CHECK(!can_fold(kFloat8E4M3, kMax));
}

TEST_CASE("the reference moves data as each call does") {
  const Input first = input_of({2, 2}, "[1,2,3,4]");
  const Input second = input_of({2, 2}, "[10,20,30,40]");
  const auto on = [&](int rank, Step step) {
    step.mesh_dims = {"dp"};
    if (step.parts.empty()) step.parts = {{{first}}, {{second}}};
    return results_of({*parse_mesh("dp=2"), {step}}, rank);
  };
  CHECK(on(0, {.call = Collective::kAllReduce}) == "[2, 2][11,22,33,44]");
  CHECK(on(0, {.call = Collective::kAllGather, .dim = -1}) == "[2, 4][1,2,10,20,3,4,30,40]");
  CHECK(on(1, {.call = Collective::kReduceScatter, .dim = 1}) == "[2, 1][22,44]");
  CHECK(on(1, {.call = Collective::kAllToAllSingle}) == "[2, 2][3,4,30,40]");
  CHECK(on(0, {.call = Collective::kScatter, .dim = 1, .root = 1}) == "[2, 1][10,30]");
  CHECK(on(0, {.call = Collective::kBroadcast, .root = 1}) == "[2, 2][10,20,30,40]");
  CHECK(on(0, {.call = Collective::kGather, .root = 1}) == "[4, 2]meta");
  CHECK(on(1, {.call = Collective::kReduce, .op = kMin, .root = 1}) == "[2, 2][1,2,3,4]");

  const Input row = input_of({1, 2}, "[7,8]");
  CHECK(on(0, {.call = Collective::kAllGather, .uneven = true, .parts = {{{row}}, {{first}}}}) ==
        "[3, 2][7,8,1,2,3,4]");
  CHECK(on(1, {.call = Collective::kAllToAllSingle,
               .parts = {{{first}, {1, 1}}, {{row}, {0, 1}}}}) == "[2, 2][3,4,7,8]");
  CHECK(on(1, {.call = Collective::kAllToAll, .parts = {{{first, row}}, {{first, second}}}}) ==
        "[1, 2][7,8][2, 2][10,20,30,40]");
  CHECK(on(1, {.call = Collective::kExchange,
               .parts = {{.inputs = {first, row}, .peers = {0, 1}}, {}}}) == "[1, 2][7,8]");

  Input column = input_of({2, 1}, "[5,6]");
  column.shape = {2, 2};
  column.layout = tools::Layout::kExpanded;
  column.axis = 1;
  CHECK(on(0, {.call = Collective::kAllReduce, .parts = {{{column}}, {{first}}}}) ==
        "[2, 2][6,7,9,10]");
}

TEST_CASE("the reference orders groups by coordinate, and follows chains across dims") {
  Program program = {*MeshSpec::make({"dp", "tp"}, {2, 2}, {2, 0, 3, 1})};
  Step first = {.call = Collective::kAllGather, .mesh_dims = {"tp", "dp"}};
  for (const char* own_rank : {"[0]", "[1]", "[2]", "[3]"}) {
    first.parts.push_back({{input_of({}, own_rank)}});
  }
  program.steps = {first};
  CHECK(results_of(program, 0) == "[4][2,3,0,1]");

  program.steps[0].call = Collective::kPermute;
  program.steps[0].destinations = {1, 2, 3, 0};
  CHECK(results_of(program, 0) == "[][3]");

  first.mesh_dims = {"tp"};
  const Part linked = {{{.link = Link{0, 0}}}};
  program.steps = {
      first,
      {.call = Collective::kAllReduce, .mesh_dims = {"dp"}, .parts = std::vector(4, linked)}};
  CHECK(results_of(program, 1) == "[2][5,1]");
}

}  // namespace
}  // namespace funcol::test
