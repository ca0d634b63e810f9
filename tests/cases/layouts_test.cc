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

// From ranks 0 and 1 to ranks 3 and 2, and through a checkpoint to three ranks.
const std::string kAcrossMeshes =
    R"j({"format":1,"mesh":{"shape":[4],"names":["all"]},"op":"layout_program",)j"
    R"j("tensor":{"dtype":"int32","shape":[6],"data":[1,2,3,4,5,6]},"steps":[)j"
    R"j({"call":"from_local","mesh":{"shape":[2],"names":["a"]},"agree":true,)j"
    R"j("placements":["S(0,sizes=[5,1])"],"shape_given":false,"sizes_given":false},)j"
    R"j({"call":"redistribute","input":0,"mesh":{"shape":[2],"names":["b"],"ranks":[3,2]},)j"
    R"j("placements":["S(0,sections=[4,2],units=[2,1])"]},)j"
    R"j({"call":"redistribute","input":0,"in_list":true,"placements":["R"]},)j"
    R"j({"call":"save_and_load","input":1,"mesh":{"shape":[3],"names":["c"],"ranks":[2,0,1]},)j"
    R"j("placements":["S(0,unit=4)"]}]})j";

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

TEST_CASE("replay checks moves between meshes, lists and checkpoints") {
  const std::string damaged = with(kAcrossMeshes, R"("data")", R"("corrupt":5,"data")");
  const std::string list_step =
      R"({"call":"redistribute","input":0,"in_list":true,"placements":["R"]},)";
  const std::string without_list = with(damaged, list_step, "");
  const std::vector<Words> cases = {
      {damaged,
       "rank 0: step 2 (redistribute of [6] from [S(0,sizes=[5,1])] on a=2 of ranks [0, 1]"},
      {without_list, "rank 0: step 2 (save_and_load of [6] from [S(0,sections=[4,2],units=[2,1])]"},
      {without_list, "on c=3 of ranks [2, 0, 1]): element [1] of int32[2] is 7, expected 6"},
      {with(without_list, "[2,0,1]", "[2,3,1]"),
       "on b=2 of ranks [3, 2]): element [2] of int32[3] is 7, expected 6"}};
  Words lines = {kAcrossMeshes};
  for (const Words& wrong : cases) lines.push_back(wrong[0]);
  const ProcessResult result = run_replay(joined(lines), {"--json"});
  INFO(result);
  const Field report = Field::parse(result.out);
  CHECK(report["passed"].integer() == 1);
  REQUIRE(report["failures"].size() == cases.size());
  for (size_t index = 0; index < cases.size(); ++index) {
    INFO(cases[index][1]);
    CHECK(contains(report["failures"].at(index)["message"].string(), cases[index][1]));
  }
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

TEST_CASE("so is one whose meshes, chosen shards, list or save make none") {
  std::string many_sections = "[6";
  for (int section = 0; section < kMaxSections; ++section) many_sections += ",0";
  const std::vector<Words> edits = {
      {"[3,2]", "[3,4]", "needs 2 different ranks, from 0 to 3"},
      {"[3,2]", "[3,3]", "needs 2 different ranks"},
      {"[3,2]", "[3,-1]", "needs 2 different ranks"},
      {"[3,2]", "[3]", "needs 2 different ranks"},
      {R"("shape":[3],)", R"("shape":[5],)", "needs 5 different ranks"},
      {R"(["a"])", R"(["a"],"rank":0)", R"(unknown key "rank")"},
      {"[5,1]", "[5,2]", "step 0: S(0,sizes=[5,2]) does not add up to 6"},
      {"[5,1]", "[7,-1]", "has a negative length"},
      {"[5,1]", "[6]", "needs 2 sizes"},
      {"[4,2],units=[2,1]", "[9223372036854775807,9223372036854775807,8],units=[1]", "add up"},
      {"[4,2],units=[2,1]", many_sections + "],units=[1]", "limit of 64"},
      {"units=[2,1]", "units=[2,1,1]", "one unit for all or for each"},
      {"unit=4", "unit=0", "not positive"},
      {R"("input":0,"in_list")", R"("input":1,"in_list")", "step 2: a list is of"},
      {R"("input":0,"mesh")", R"("input":0,"in_list":true,"mesh")", "step 1: a list is of"},
      {R"("input":1,)", R"("input":1,"any_order":true,)", R"(unknown key "any_order")"},
      {"int32", "complex128", "step 3: complex128 cannot be saved"}};
  REQUIRE_OK(parse_case(kAcrossMeshes).outcome.status());
  for (const Words& edit : edits) check_refused(with(kAcrossMeshes, edit[0], edit[1]), edit[2]);
  check_refused(with(kAcrossMeshes, R"("agree":true)", R"("agree":false)"), "need the sizes");
  check_refused(with(kLayoutProgram, R"j("SS(0,2)","S(-1)")j", R"j("S(0)","S(0,sizes=[1,1])")j"),
                "leave parts of different lengths");
}

// Each rank's piece of the tensor [0, 1, ...] of that length.
std::string pieces_of_range(const std::string& mesh_text, Placements placements, int64_t length) {
  const MeshSpec mesh = *parse_mesh(mesh_text);
  Array whole = Array::zeros(DType::kInt32, {length});
  for (int64_t index = 0; index < length; ++index) whole.set_bits(index, index);
  std::string all;
  for (const int rank : mesh.ranks) {
    all += elements_json(cut(whole, piece_at({length}, placements, mesh, rank))).text();
  }
  return all;
}

TEST_CASE("the reference cuts uneven, nested and strided shards as the format says") {
  CHECK(pieces_of_range("a=4", {Shard(0)}, 5) == "[0,1][2,3][4][]");
  CHECK(pieces_of_range("a=2,b=2", {Shard(0), Shard(0)}, 6) == "[0,1][2][3,4][5]");
  CHECK(pieces_of_range("a=3,b=2", {StridedShard(0, 2), Shard(0)}, 13) ==
        "[0,1,2][7,8][3,4,5][9,10][6][11,12]");
}

TEST_CASE("the reference cuts chosen shards as the format says") {
  CHECK(pieces_of_range("a=3", {UnitShard(0, 2)}, 7) == "[0,1,2,3][4,5][6]");
  CHECK(pieces_of_range("a=3", {UnitShard(0, INT64_MAX)}, 2) == "[0,1][][]");
  CHECK(pieces_of_range("a=3", {SizedShard(0, {1, 0, 3})}, 4) == "[0][][1,2,3]");
  const SectionShard sections(0, {4, 0, 3}, {2, 1, 1});
  CHECK(pieces_of_range("a=2", {sections}, 7) == "[0,1,4,5][2,3,6]");
  CHECK(pieces_of_range("a=2,b=2", {sections, UnitShard(0, 3)}, 7) == "[0,1,4][5][2,3,6][]");
  CHECK(pieces_of_range("a=2,b=2", {StridedShard(0, 2), sections}, 7) == "[0,1][2,3][4,5][6]");
  CHECK(piece_at({7, 2}, {sections}, *parse_mesh("a=2"), 1).extent() ==
        ShardExtent{{2, 0}, {3, 2}, {{{2, 0}, {2, 2}}, {{6, 0}, {1, 2}}}});
}

// Each rank's values after one redistribute on a 2x2 mesh, of a tensor with one element.
std::string after_move(const std::string& dtype, const std::string& data, const std::string& from,
                       const std::string& to, const std::string& more = "",
                       const std::string& call = "redistribute") {
  const Field line = Field::parse(
      R"({"tensor":{"shape":[],"dtype":")" + dtype + R"(","data":)" + data +
      R"(},"steps":[{"call":"from_local","agree":false,"shape_given":true,"placements":)" + from +
      R"(},{"call":")" + call + R"(","input":0,)" + more + R"("placements":)" + to + "}]}");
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

TEST_CASE("in the reference no term leaves its mesh, and a checkpoint is cast as it is loaded") {
  const std::string sums = R"j(["P(sum)","P(sum)"])j";
  const std::string pair = R"("mesh":{"shape":[2],"names":["c"],"ranks":[3,1]},)";
  CHECK(after_move("int8", "[1,2,4,8]", sums, R"j(["P(sum)"])j", pair) == "[][7][][8]");
  CHECK(after_move("int8", "[1,2,4,8]", sums, sums, "", "save_and_load") == "[6][3][3][3]");
  const std::string cast = pair + R"("dtype":"bfloat16",)";
  CHECK(after_move("float32", "[257,-256,0,0]", sums, R"(["R"])", cast) == "[][0.0][][0.0]");
  CHECK(after_move("float32", "[257,-256,0,0]", sums, R"(["R"])", cast, "save_and_load") ==
        "[][1.0][][1.0]");
}

}  // namespace
}  // namespace funcol::test
