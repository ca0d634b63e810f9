
#include "cases/samples.h"
#include "stress/generator.h"
#include "stress/step_generator.h"
#include "workload/program/arrivals.h"
#include "workload/program/fill.h"
#include "workload/program/program_json.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;

Program read_back(const std::string& line) {
  const Field fields = Field::parse(line);
  return read_program(fields, read_mesh(fields["mesh"]));
}

// Saved cases depend on these. The figures come from a separate implementation of the rules in
// docs/dev/formats.md, so a change that breaks this test is wrong.
TEST_CASE("the fill rules never change") {
  CHECK(split_mix(0, 0) == 0xe220a8397b1dcdaf);
  const Array sample = filled(DType::kFloat32, {2}, Fill::kModerate, 1);
  CHECK(sample.bits(0) == 0xbe825cc1);
  CHECK(sample.bits(1) == 0x3f0eec67);

  const std::vector<std::pair<std::string, uint64_t>> digests = {
      {"bits", 0x25d004c17bb2dbf5},    {"sparse", 0x920d54df62ce7ee2},
      {"dense", 0x0fcc9cd799aabd26},   {"moderate", 0x04223a9b4f395bec},
      {"edges", 0xec974953a6f0d59d},   {"zeros", 0x6f9c8c73f4ea6c00},
      {"addends", 0x43fc184f846be389}, {"factors", 0x428ec464f2e709a0},
      {"large", 0xfe2c82ee80ec55f5}};
  uint64_t int16_digest = 0;
  for (const auto& pinned : digests) {
    const auto fill = Field::parse(Json(pinned.first).text()).choice<Fill>(kFillNames);
    const auto values = [&](DType dtype) { return filled(dtype, {300}, fill, 4'000'000'007); };
    const auto add_to = [&](uint64_t& digest, DType dtype) {
      const Array array = values(dtype);
      for (int index = 0; index < 300; ++index) digest = digest * 1'000'003 + array.bits(index);
    };
    uint64_t digest = 0;
    for (int number = 0; number <= static_cast<int>(DType::kFloat8E5M2); ++number) {
      add_to(digest, static_cast<DType>(number));
    }
    add_to(int16_digest, DType::kInt16);
    INFO(pinned.first);
    CHECK(digest == pinned.second);
    // The digests cover an integer of each size, and the sign makes no difference.
    for (const DType dtype : kAllDTypes) {
      for (const DType other : {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64}) {
        if (!detail::is_integer(dtype) || element_size(dtype) != element_size(other)) continue;
        CHECK(values(dtype).bytes == values(other).bytes);
      }
    }
  }
  CHECK(int16_digest == 0xc0e5deb5d7e00380);
}

TEST_CASE("a complex fill is that of twice as many floats, but for factors") {
  for (const DType dtype : {DType::kComplex64, DType::kComplex128}) {
    CHECK(filled(dtype, {9}, Fill::kModerate, 3).bytes ==
          filled(scalar_dtype(dtype), {18}, Fill::kModerate, 3).bytes);
    CHECK(elements_json(filled(dtype, {4}, Fill::kFactors, 3)).text() ==
          "[[-0.5,1.0],[-1.0,2.0],[-1.0,2.0],[0.5,-1.0]]");
  }
}

TEST_CASE("a program reads back as it was written") {
  for (int index = 0; index < 100; ++index) {
    const Program program = generate({.ranks = 4, .seed = 3}, index).program();
    INFO("program " << index);
    CHECK(read_back(program_line(program, "id")) == program);
  }
}

TEST_CASE("values that are written out keep every bit") {
  for (const DType dtype : kAllDTypes) {
    for (const Fill fill : {Fill::kBits, Fill::kEdges}) {
      const Array array = filled(dtype, {500}, fill, 1);
      INFO(dtype);
      CHECK(read_elements(Field::parse(elements_json(array).text()), dtype, {500}) == array);
    }
  }
}

TEST_CASE("a program that makes no sense is refused with its cause") {
  const std::string first = R"("dtype":"int32","shape":[2],"data":[1,2])";
  const std::vector<Words> edits = {
      {R"("lag":1)", R"("lagg":1)", R"(steps[0].ranks[0]: unknown key "lagg")"},
      {R"("lag":1)", R"("lag":-1)", "outside the range 0 to"},
      {R"("lag":1)", R"("stream":4)", "outside the range 0 to 3"},
      {R"("dim":0)", R"("dim":0,"any_order":true)", R"(unknown key "any_order")"},
      {R"("lag":1)", R"("in_place":true)", "cannot be in place"},
      {R"("lag":1)", R"("premultiplier":2)", "a premultiplier"},
      {first, first + R"(,"stored_as":"int64")", "a dtype that is no larger"},
      {first, R"("dtype":"complex64","shape":[1],"data":[[1]])", "must be [real, imaginary]"},
      {R"("lag":1)", R"("deliveries":[{}])", "deliveries must have"},
      {R"("lag":1)", R"("one_at_a_time":true)", "only send_recv"},
      {R"("lag":1)", R"("timeout_from_wait":true)", "for messages on buffers"},
      {R"("lag":1)", R"("any_shape":true)", "any_shape is for messages"},
      {R"("lag":1)", R"("list":"apart")", "no list form"},
      {R"("lag":1)", R"("peers":[0])", "peers must have"},
      {R"("lag":1)", R"("splits":[1,1])", "only all_to_all_single"},
      {R"("dim":0)", R"("dim":1)", "step 1: shape [2] has no dim 1"},
      {R"("dim":0)", R"("dim":0,"buffers":true)", "cannot be an earlier result"},
      {R"("all_gather_tensor")", R"("gather","root":2)", "no root 2"},
      {R"("all_gather_tensor")", R"("all_to_all")", R"(unknown key "dim")"},
      {R"({"step":0,"result":0})", R"({"step":1,"result":0})", "no earlier step 1"},
      {R"({"step":0,"result":0})", R"({"step":0,"result":1})", "a future of result 1"},
      {R"({"step":0,"result":0})", "", "number of tensors"},
      {R"("mesh_dims":["dp"])", R"("mesh_dims":["dp","dp"])", "each named once"},
      {R"([2],"data":[10,20])", R"([1],"data":[10])", "int32[1] does not go with"},
      {R"("steps":[)", R"("steps":[],"other":[)", "1 to 1000 steps"},
      {first, first + R"(,"corrupt":2)", "no element 2"},
      {first, first + R"(,"layout":"stepped","axis":1)", "no axis 1"},
      {first, first + R"(,"layout":"reversed","axis":0)", "only a borrowed"},
      {first, first + R"(,"fill":"bits")", R"(unknown key "fill")"},
      {first, R"("dtype":"int32","shape":[2],"storage":"meta")", "its data is read"},
      {first, R"("dtype":"int32","shape":[2],"fill":"new","seed":1)", R"(unknown name "new")"},
  };
  REQUIRE_OK(parse_case(kProgramCase).outcome.status());
  for (const Words& edit : edits) check_refused(with(kProgramCase, edit[0], edit[1]), edit[2]);
  check_refused(with(with(kProgramCase, "int32", "float32"), "sum", "band"), "float32 has no band");

  const std::string huge = R"([1000000000],"fill":"bits","seed":1)";
  check_refused(
      with(with(kProgramCase, R"([2],"data":[1,2])", huge), R"([2],"data":[10,20])", huge),
      "limit of 1024 MiB");
}

// Rank 1 takes a tag from rank 0 by name, and then from either rank. A plain message follows.
const std::string kTagsCase =
    R"({"format":1,"mesh":{"shape":[2],"names":["dp"]},"op":"program","steps":[)"
    R"({"call":"exchange","mesh_dims":["dp"],"subgroup":"red","buffers":true,"ranks":[)"
    R"({"inputs":[{"dtype":"int8","shape":[1],"data":[1]},{"dtype":"int8","shape":[2],"data":[2,3]}],)"
    R"("peers":[1,1],"deliveries":[{"tag":7},{"tag":7,"turn":2,"any_rank":true,"room":3}]},)"
    R"({"inputs":[{"dtype":"int8","shape":[1],"data":[4]}],"lag":1,)"
    R"("peers":[1],"deliveries":[{"tag":7,"turn":1,"room":3,"any_rank":true}]}]},)"
    R"({"call":"send_recv","mesh_dims":["dp"],"ranks":[)"
    R"({"inputs":[{"dtype":"int8","shape":[],"data":[5]}],"peers":[1],"deliveries":[{}]},{}]}]})";

TEST_CASE("messages whose results would depend on timing are refused") {
  const std::vector<Words> edits = {
      {R"({"tag":7})", R"({"tag":7,"turn":3})", "reorder a sender's messages with tag 7"},
      {R"("turn":1)", R"("turn":-1)", "has an unlike receive after it"},
      {R"("room":3,)", R"("room":4,)", "has an unlike receive after it"},
      {R"("lag":1)", R"("waiting":"never")", "must be waited for"},
      {"[{}]", R"([{"tag":7}])", "an earlier step receives tag 7 from any rank"},
      {R"("room":3)", R"("room":1)", "must hold the message"},
      {"[{}]", R"([{"room":1}])", "room is for a buffer"},
      {"[{}]", R"([{"tags":1}])", R"(unknown key "tags")"},
  };
  REQUIRE_OK(parse_case(kTagsCase).outcome.status());
  for (const Words& edit : edits) check_refused(with(kTagsCase, edit[0], edit[1]), edit[2]);
}

TEST_CASE("a receive from any rank is held to the message that its envelope names") {
  const Plan plan = *Plan::of(read_back(kTagsCase));
  const std::vector<Recv> recvs = plan.arguments(0, 1, {}).recvs;
  // -1 for an envelope that is wrong.
  const auto arrivals_for = [&](const std::vector<Envelope>& envelopes) {
    std::vector<int> found;
    for (size_t index = 0; index < recvs.size(); ++index) {
      *recvs[index].envelope = envelopes[index];
      const absl::StatusOr<size_t> one = arrival_in(recvs, index, plan.role(0, 1).arrivals);
      found.push_back(one.ok() ? static_cast<int>(*one) : -1);
    }
    return found;
  };
  CHECK(arrivals_for({{0, 1}, {1, 1}, {0, 2}}) == std::vector{0, 1, 2});
  CHECK(arrivals_for({{0, 1}, {0, 2}, {1, 1}}) == std::vector{0, 2, 1});
  CHECK(arrivals_for({{0, 1}, {1, 1}, {1, 1}}) == std::vector{0, 1, -1});
  CHECK(arrivals_for({{1, 1}, {0, 3}, {}}) == std::vector{-1, -1, -1});
}

TEST_CASE("damage shows in a message that any rank may have sent") {
  CHECK(run_replay(kTagsCase).exit_status == 0);
  const ProcessResult damaged = run_replay(with(kTagsCase, "[2,3]", R"([2,3],"corrupt":1)"));
  INFO(damaged);
  CHECK(contains(damaged.out, "rank 1: step 0 (buffer exchange on dp as red): element [1]"));
}

}  // namespace
}  // namespace funcol::test
