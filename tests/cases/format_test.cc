#include <string>
#include <vector>

#include "cases/samples.h"
#include "common/output.h"
#include "workload/case.h"
#include "workload/compare.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;

uint64_t element_bits(DType dtype, const std::string& element) {
  return read_elements(Field::parse("[" + element + "]"), dtype, {}).bits(0);
}

TEST_CASE("a broken line is refused with its cause") {
  const std::vector<Words> edits = {
      {R"("format":1)", R"("format":2)", "version 2 is unknown"},
      {R"("format":1,)", "", R"("format" is missing)"},
      {R"("id":"sum")", R"("id":"sum","id":"other")", R"(the key "id" appears twice)"},
      {R"("all_reduce")", R"("shuffle")", R"(op: unknown name "shuffle")"},
      {R"("shape":[2],"names")", R"("shape":[3],"names")", "for 2 ranks, but the mesh has 3"},
      {R"("shape":[2],"names")", R"("shape":[0],"names")", "has size 0"},
      {R"("shape":[2],"names")", R"("shape":[2000000000],"names")", "limit of 256"},
      {R"(["dp"])", R"(["dp"],"ranks":[1,1])", "each of 0 to 1 once"},
      {R"(["dp"])", R"(["dp","tp"])", "2 names for 1 dims"},
      {R"("mesh_dim":"dp")", R"("mesh_dim":"tp")", R"(no dim "tp")"},
      {R"("reduce_op":"sum")", R"("reduce_op":"add")", "args.reduce_op: "},
      {R"("reduce_op":"sum")", R"("reduce_op":"sum","root":0)", R"(unknown key "root")"},
      {"int64", "int24", "dtype: "},
      {"int64", "int32", "inputs[0][0].data[0]: 9007199254740993 is outside the range"},
      {"[2,7]", "[2]", "inputs[1][0].data: has 1 values, but shape [2] holds 2"},
      {"[2,7]", "[2,7.5]", "expected a whole number, found 7.5"},
      {"[2,7]", R"([2,"7"])", "expected a whole number"},
      {"[2,7]", "[2,7,]", "not valid JSON at column"},
      {R"([2],"data":[2,7])", R"([-2],"data":[2,7])", "negative length"},
      {R"([2],"data":[2,7])", R"([4294967296,4294967296],"data":[])", "too large"},
      {R"([{"shape":[2],"data":[2,7]}])", "[]", "inputs[1]: has 0 tensors"},
      {R"("expect")", R"("expected")", R"("expect" is missing)"},
      {R"("expect")", R"("error":"invalid_argument","expect")", "not both"},
      {R"("expect")", R"("error":"aborted","other")", R"(unknown name "aborted")"},
      {R"("expect")", R"("peer_collectives":1,"expect")", "all_reduce has no count of collectives"},
      {R"("expect")", R"("tolerance":-1,"expect")", "tolerance: is negative"},
  };
  REQUIRE_OK(parse_case(kSumCase).outcome.status());
  for (const Words& edit : edits) check_refused(with(kSumCase, edit[0], edit[1]), edit[2]);
  check_refused("[1]", "expected an object");
  check_refused(kSumCase + kSumCase, "not valid JSON");
  check_refused(kSumCase + '\0' + "more", "a NUL byte");
  check_refused(with(kSumCase, "sum\",\"mesh", "\xff\",\"mesh"), "not valid JSON");
}

TEST_CASE("lines are read up to the limits on nesting and length, and no further") {
  const auto nested = [](int depth) {
    return with(
        kSumCase, R"("id")",
        R"("note":)" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + R"(,"id")");
  };
  REQUIRE_OK(parse_case(nested(kMaxJsonDepth)).outcome.status());
  check_refused(nested(kMaxJsonDepth + 1), "deeper than the limit of 32");
  check_refused(std::string(1'000'000, '['), "deeper than the limit of 32");

  const std::string longest = kSumCase + std::string(kMaxCaseLineBytes - kSumCase.size(), ' ');
  REQUIRE_OK(parse_case(longest).outcome.status());
  check_refused(longest + ' ', "longer than the limit of 16 MiB");
}

TEST_CASE("elements are read exactly") {
  CHECK(element_bits(DType::kInt64, "9223372036854775807") == 0x7fffffffffffffff);
  CHECK(element_bits(DType::kInt64, "-9223372036854775808") == 0x8000000000000000);
  CHECK(element_bits(DType::kInt32, "3.0") == 3);
  CHECK(element_bits(DType::kInt8, "-128") == 0x80);
  CHECK(element_bits(DType::kInt16, "-32768") == 0x8000);
  CHECK(element_bits(DType::kUInt32, "4294967295") == 0xffffffff);
  CHECK(element_bits(DType::kUInt64, "18446744073709551615") == 0xffffffffffffffff);
  CHECK(element_bits(DType::kUInt64, "9223372036854775809") == 0x8000000000000001);
  CHECK(element_bits(DType::kFloat32, "0.1") == 0x3dcccccd);
  CHECK(element_bits(DType::kFloat32, "-0") == 0x80000000);
  CHECK(element_bits(DType::kFloat16, "65504") == 0x7bff);
  CHECK(element_bits(DType::kBFloat16, R"("0x7fc1")") == 0x7fc1);
}

TEST_CASE("an element that its dtype cannot hold is an error") {
  const std::vector<std::pair<DType, std::string>> elements = {
      {DType::kBool, "2"},
      {DType::kUInt8, "-1"},
      {DType::kUInt8, "256"},
      {DType::kInt8, "128"},
      {DType::kInt16, "32768"},
      {DType::kUInt16, "65536"},
      {DType::kUInt32, "-1"},
      {DType::kInt64, "9223372036854775808"},
      {DType::kInt64, "-9223372036854775809"},
      {DType::kInt64, "9007199254740993.0"},
      {DType::kUInt64, "-1"},
      {DType::kUInt64, "18446744073709551616"},
      {DType::kUInt64, "1e19"},
      {DType::kFloat16, "65520"},
      {DType::kFloat16, "1e-9"},
      {DType::kFloat32, "1e39"},
      {DType::kFloat64, "1e999"},
      {DType::kFloat32, "null"},
      {DType::kFloat32, R"("0x3c00")"},
      {DType::kFloat16, R"("0x3g00")"},
      {DType::kFloat8E4M3, "1"}};
  for (const auto& element : elements) {
    INFO(element.first << " " << element.second);
    CHECK_THROWS_AS(element_bits(element.first, element.second), FormatError);
  }
}

TEST_CASE("a comparison counts every bit, unless it is told not to") {
  const auto compare_floats = [](const char* got, const char* want, Leniency leniency) {
    const auto read = [](const char* data) {
      return read_elements(Field::parse(data), DType::kFloat32, {2, 1});
    };
    return compare_elements(read(got).bytes, read(want), leniency);
  };
  CHECK(
      message_of(compare_floats("[1,-0]", "[1,0]", {})) ==
      "element [1, 0] of float32[2, 1] is -0 (0x80000000), expected 0 (0x00000000) (1 of 2 wrong)");
  CHECK(!compare_floats(R"([1,"0x7fc00001"])", R"([1,"0xffc00000"])", {}).ok());
  CHECK(compare_floats(R"([1,"0x7fc00001"])", R"([1,"0xffc00000"])", {.any_nan = true}).ok());
  CHECK(!compare_floats(R"([1,"0x7f800000"])", R"([1,"0x7fc00000"])", {.any_nan = true}).ok());
  CHECK(compare_floats("[0.25,10]", "[0,8]", {.tolerance = 0.25}).ok());
  CHECK(!compare_floats("[0.25,10.5]", "[0,8]", {.tolerance = 0.25}).ok());
  CHECK(!compare_floats(R"([0,"0x7fc00000"])", "[0,8]", {.tolerance = 0.25}).ok());
}

TEST_CASE("any bytes can be printed") {
  CHECK(printable("caf\xc3\xa9 \xf0\x9f\x99\x82") == "caf\xc3\xa9 \xf0\x9f\x99\x82");
  CHECK(printable("\x1b[2J\n") == R"(\x1b[2J\x0a)");
  CHECK(printable(std::string("\0 ~\x7f\xc2\x9f\xc2\xa0", 8)) == "\\x00 ~\\x7f\\xc2\\x9f\xc2\xa0");
  CHECK(printable("\xef\xbf\xbd\xef\xbf\xbe") == "\xef\xbf\xbd\\xef\\xbf\\xbe");
  CHECK(printable("\xc0\xaf \xed\xa0\x80 \xef\xbf\xbf \xe2\x82") ==
        R"(\xc0\xaf \xed\xa0\x80 \xef\xbf\xbf \xe2\x82)");
  CHECK(Json("\"\n\xff").text() == "\"\\\"\\n\xef\xbf\xbd\"");
}

}  // namespace
}  // namespace funcol::test
