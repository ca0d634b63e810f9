// Cases on DTensors and adjoints, and layout programs with their reference.
#include "cases/samples.h"
#include "workload/layouts/geometry.h"
#include "workload/layouts/layout_json.h"
#include "workload/layouts/layout_reference.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;

const std::string kOnTwoRanks =
    R"({"format":1,"mesh":{"shape":[2,1],"names":["dp","tp"],"ranks":[1,0]},"dtype":"float32",)";
// [1, 2, 3] as [S(0), R] on that mesh, and whole.
const std::string kShards = R"([[{"shape":[1],"data":[3]}],[{"shape":[2],"data":[1,2]}]])";
const std::string kWholes = R"([[{"shape":[3],"data":[1,2,3]}],[{"shape":[3],"data":[1,2,3]}]])";

std::string dtensor_case(const std::string& op, const std::string& args, const std::string& inputs,
                         const std::string& rest) {
  return kOnTwoRanks + R"("op":")" + op + R"(","args":{"global_shape":[3],)" + args +
         R"(},"inputs":)" + inputs + ',' + rest + '}';
}

const std::string kToReplicate =
    dtensor_case("redistribute", R"j("from":["S(0)","R"],"to":["R","S(-1)"])j", kShards,
                 R"("expect":)" + kWholes + R"(,"peer_collectives":3)");
const std::string kToShards =
    dtensor_case("redistribute", R"j("from":["R","R"],"to":["S(0)","R"])j", kWholes,
                 R"("expect":)" + kShards + R"(,"peer_collectives":0)");
const std::string kToWhole =
    dtensor_case("full_tensor", R"j("from":["S(0)","R"])j", kShards, R"("expect":)" + kWholes);
const std::string kFromRoot =
    dtensor_case("distribute_tensor", R"j("to":["S(0)","R"],"root":0)j",
                 R"([[{"shape":[3],"data":[7,8,9]}],[{"shape":[3],"data":[1,2,3]}]])",
                 R"("expect":)" + kShards + R"(,"peer_collectives":2)");
const std::string kNoSuchDim =
    dtensor_case("redistribute", R"j("from":["R","R"],"to":["S(1)","R"])j", kWholes,
                 R"("error":"invalid_argument")");
const std::string kMoveBackward = dtensor_case(
    "backward",
    R"j("forward":"redistribute","from":["P(sum)","R"],"to":["S(0)","R"],"grad":["S(0)","R"])j",
    kShards, R"("expect":)" + kWholes + R"(,"expect_placements":["R","R"])");
const std::string kGatherBackward =
    kOnTwoRanks +
    R"("op":"backward","mesh_dim":"dp","args":{"forward":"all_gather_tensor","gather_dim":0,)"
    R"("input_shapes":[[1],[1]]},"inputs":[[{"shape":[2],"data":[1,2]}],)"
    R"([{"shape":[2],"data":[10,20]}]],"expect":[[{"shape":[1],"data":[22]}],)"
    R"([{"shape":[1],"data":[11]}]]})";

const std::string kLayoutProgram =
    R"j({"format":1,"mesh":{"shape":[2,2],"names":["dp","tp"]},"op":"layout_program",)j"
    R"j("tensor":{"dtype":"int32","shape":[3],"data":[1,2,3,10,20,-30]},"steps":[)j"
    R"j({"call":"from_local","placements":["P(sum)","S(0)"],"agree":true,"shape_given":false},)j"
    R"j({"call":"redistribute","input":0,"placements":["SS(0,2)","S(-1)"]},)j"
    R"j({"call":"full_tensor","input":1}]})j";

TEST_CASE("replay runs calls on DTensors and adjoints, and counts their collectives") {
  const std::string cases = joined({kToReplicate, kToShards, kToWhole, kFromRoot, kNoSuchDim,
                                    kMoveBackward, kGatherBackward, kLayoutProgram});
  const ProcessResult text = run_replay(cases, {"--threads"});
  const ProcessResult json = run_replay(cases, {"--json"});
  INFO(text << json);
  CHECK(text.out.ends_with(
      "\nCollectives: 2 issued, against 5 in peer_collectives\n8 passed, 0 failed\n"));
  const Field report = Field::parse(json.out);
  CHECK(report["passed"].integer() == 8);
  CHECK(report["collectives"].integer() == 2);
  CHECK(report["peer_collectives"].integer() == 5);
}

TEST_CASE("the barriers that follow a refusal do not count as its collectives") {
  const ProcessResult result =
      run_replay(with(kNoSuchDim, R"("error")", R"("peer_collectives":1,"error")"), {"--threads"});
  INFO(result);
  CHECK(result.out.ends_with("in peer_collectives\n1 passed, 0 failed\n"));
}

TEST_CASE("replay fails a wrong value, layout or count of collectives") {
  const std::vector<Words> cases = {
      {with(kToReplicate, R"(ives":3)", R"(ives":0)"),
       "issued 1 collective, but peer_collectives is 0"},
      {with(kToReplicate, R"("data":[3])", R"("data":[4])"), "element [2] of float32[3] is 4"},
      {with(kToWhole, R"("data":[3])", R"("data":[3.01])"), "element [2] of float32[3] is 3.0"},
      {with(kFromRoot, R"("root":0)", R"("root":1)"), "INVALID_ARGUMENT"},
      {with(kFromRoot, R"("global_shape":[3])", R"("global_shape":[4])"), "expected [4] as"},
      {with(kNoSuchDim, "S(1)", "S(0)"), "expected INVALID_ARGUMENT, got OK"},
      {with(kMoveBackward, R"(["R","R"])", R"j(["P(sum)","R"])j"),
       "is [3] as [R, R], expected [3] as [P(sum), R]"},
      {with(kGatherBackward, "[[1],[1]]", "[[1],[2]]"), "shape [1], but the forward input [2]"},
      {with(kLayoutProgram, R"("data")", R"("corrupt":0,"data")"),
       "step 1 (redistribute of [3] from [P(sum), S(0)] to [SS(0,2), S(0)]): element [0]"}};
  Words lines = {with(cases[2][0], R"("expect")", R"("tolerance":0.01,"expect")")};
  for (const Words& wrong : cases) lines.push_back(wrong[0]);
  const ProcessResult result = run_replay(joined(lines), {"--json", "--threads"});
  INFO(result);
  CHECK(result.exit_status == 1);
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 1);
  REQUIRE(report["failures"].size() == cases.size());
  for (size_t index = 0; index < cases.size(); ++index) {
    INFO(cases[index][1]);
    CHECK(contains(report["failures"].at(index)["message"].string(), cases[index][1]));
  }
}

TEST_CASE("the recorded layouts take at most 80% of PyTorch's collectives") {
  const ProcessResult result =
      run_process(funcol_command({"replay", "--json", RECORDED_CASES "/redistribute.jsonl"}));
  INFO(result);
  CHECK(result.exit_status == 0);
  const Field report = Field::parse(result.out);
  CHECK(report["collectives"].integer() > 0);
  CHECK(report["collectives"].integer() * 100 <= report["peer_collectives"].integer() * 80);
}

TEST_CASE("a broken case on DTensors is refused with its cause") {
  const std::vector<Words> edits = {
      {kToShards, "S(0)", "Q", "args.to[0]: "},
      {kToShards, R"("from")", R"("root":0,"from")", R"(unknown key "root")"},
      {kToShards, R"("global_shape":[3],)", "", R"("global_shape" is missing)"},
      {kToShards, R"(ives":0)", R"(ives":-1)", "peer_collectives: -1 is outside the range"},
      {kFromRoot, R"([{"shape":[3],"data":[7,8,9]}])", "[]", "inputs[0]: has 0 tensors"},
      {kMoveBackward, "expect_placements", "other", R"("expect_placements" is missing)"},
      {kMoveBackward, R"("redistribute")", R"("barrier")", R"(forward: unknown name "barrier")"},
      {kGatherBackward, "[[1],[1]]", "[[1]]", "input_shapes: has entries for 1 ranks"},
      {kGatherBackward, "gather_dim", R"(gather_dim":0,"root)", R"(unknown key "root")"}};
  for (const Words& edit : edits) check_refused(with(edit[0], edit[1], edit[2]), edit[3]);
}

TEST_CASE("a layout program that makes no sense is refused with its cause") {
  const std::vector<Words> edits = {
      {R"j("P(sum)",)j", "", "step 0: it has 1 placements for 2 mesh dims"},
      {"S(-1)", "S(-2)", "step 1: "},
      {R"j("S(0)"])j", R"j("S(1)"])j", "lacks the dim that mesh dim 1 shards"},
      {R"j("S(0)"])j", R"j("P(max)"])j", "mixes reduce ops"},
      {"SS(0,2)", "SS(0,3)", "the split factor of SS(0,3) does not fit"},
      {"int32", "float8_e4m3", "float8_e4m3 has no sum"},
      {R"("input":1)", R"("input":2)", "step 2: its input, step 2, is not an earlier DTensor"},
      {R"("input":1)", R"("input":1,"dtype":"float32")", "int32 cannot be cast to float32"},
      {R"("input":1)", R"("input":1,"source":0)", R"(unknown key "source")"},
      {R"("input":1)", R"("input":1,"ranks":[{},{},{},{"waiting":"never"}])", "go unchecked"},
      {R"("input":1)", R"("input":1,"ranks":[{},{},{},{"stream":1}])", R"(unknown key "stream")"},
      {R"("full_tensor")", R"("unshard","kept":"pp")", R"(no dim "pp")"},
      {R"("full_tensor","input":1)", R"("distribute_tensor","source":0,"placements":[])",
       "the first step, and no other"},
      {R"("agree":true)", R"("agree":false)", "need the shape"},
      {",-30]", "]", "has 5 values, but shape [2, 3] holds 6"},
      {R"("data")", R"("corrupt":6,"data")", "no element 6"},
      {R"("data")", R"("repeated_dim":1,"data")", "no dim 1 to repeat"},
      {R"("data")", R"("ranks":[{},{"storage":"meta"},{},{}],"data")", "rank 1: it holds a meta"},
      {R"("data")", R"("ranks":[{"layout":"expanded","axis":0},{},{},{}],"data")", "repeated dim"},
      {R"("data")", R"("ranks":[{"layout":"stepped","axis":1},{},{},{}],"data")", "no axis 1"},
      {R"("shape":[3])", R"("shape":[1000000000])", "limit of 1024 MiB"},
      {R"("steps")", R"("expect":[],"steps")", "results are computed"}};
  REQUIRE_OK(parse_case(kLayoutProgram).outcome.status());
  for (const Words& edit : edits) check_refused(with(kLayoutProgram, edit[0], edit[1]), edit[2]);
}

TEST_CASE("the reference cuts uneven, nested and strided shards as the format says") {
  const auto starts = [](const std::string& mesh_text, Placements placements, int64_t length) {
    const MeshSpec mesh = *parse_mesh(mesh_text);
    Shape all;
    for (const int rank : mesh.ranks) {
      const Box box = box_at({length}, placements, mesh, rank);
      all.insert(all.end(), {box.offset[0], box.shape[0]});
    }
    return all;
  };
  CHECK(starts("a=4", {Shard(0)}, 5) == Shape{0, 2, 2, 2, 4, 1, 5, 0});
  CHECK(starts("a=2,b=2", {Shard(0), Shard(0)}, 6) == Shape{0, 2, 2, 1, 3, 2, 5, 1});
  CHECK(starts("a=3,b=2", {StridedShard(0, 2), Shard(0)}, 13) ==
        Shape{0, 3, 7, 2, 3, 3, 9, 2, 6, 1, 11, 2});
}

// Each rank's values after one redistribute on a 2x2 mesh, of a tensor with one element.
std::string after_move(const std::string& dtype, const std::string& data, const std::string& from,
                       const std::string& to, const std::string& more = "") {
  const Field line = Field::parse(
      R"({"tensor":{"shape":[],"dtype":")" + dtype + R"(","data":)" + data +
      R"(},"steps":[{"call":"from_local","agree":false,"shape_given":true,"placements":)" + from +
      R"(},{"call":"redistribute","input":0,)" + more + R"("placements":)" + to + "}]}");
  const LayoutProgram program = read_layout_program(line, *parse_mesh("a=2,b=2"));
  const std::vector<Stage> stages = *stages_of(program);
  const LayoutReference reference(program, stages);
  std::string all;
  for (int rank = 0; rank < 4; ++rank) all += elements_json(reference.local(1, rank)).text();
  return all;
}

TEST_CASE("the reference casts, folds and spreads as the format says") {
  const std::string whole = R"(["R","R"])";
  const std::string sums = R"j(["P(sum)","P(sum)"])j";
  CHECK(after_move("int32", "[-7]", whole, sums) == "[-4][-1][-1][-1]");
  CHECK(after_move("float32", "[7]", whole, sums) == "[1.75][1.75][1.75][1.75]");
  CHECK(after_move("bool", "[1]", whole, sums) == "[1][1][1][1]");
  CHECK(after_move("int8", "[5]", whole, R"j(["R","P(product)"])j") == "[5][1][5][1]");
  CHECK(after_move("int8", "[5]", whole, R"j(["P(bxor)","R"])j") == "[5][5][0][0]");
  CHECK(after_move("int8", "[1,2,4,8]", sums, R"j(["R","P(sum)"])j") == "[5][10][5][10]");
  CHECK(after_move("int8", "[1,2,4,8]", sums, R"j(["R","P(max)"])j") == "[15][15][15][15]");
  // One fold rounds once; one for each mesh dim would give 256.
  CHECK(after_move("bfloat16", "[256,1,0.5,0.5]", sums, whole) == "[258.0][258.0][258.0][258.0]");
  // The cast comes first, and 257 rounds to 256.
  CHECK(after_move("float32", "[257,-256,0,0]", sums, whole, R"("dtype":"bfloat16",)") ==
        "[0.0][0.0][0.0][0.0]");
  // In float32 this is 257, a tie, whereas rounding once would give 258.
  CHECK(after_move("float64", "[257.000000001]", whole, whole, R"("dtype":"bfloat16",)") ==
        "[256.0][256.0][256.0][256.0]");
}

}  // namespace
}  // namespace funcol::test
