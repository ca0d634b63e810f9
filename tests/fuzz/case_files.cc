#include <sys/mman.h>
#include <unistd.h>

#include "base/file_descriptor.h"
#include "targets.h"
#include "workload/case.h"
#include "workload/program/program_json.h"
#include "workload/values_json.h"

namespace funcol::fuzz::case_files {
namespace {

absl::StatusOr<std::vector<tools::CaseLine>> lines_of(std::string_view content) {
  const detail::FileDescriptor file(memfd_create("cases", MFD_CLOEXEC));
  require(write(file.get(), content.data(), content.size()) == std::ssize(content),
          "the input can be put in a file");
  std::vector<tools::CaseLine> lines;
  const absl::Status status = tools::read_case_lines(
      std::string("/proc/self/fd/") + std::to_string(file.get()), [&](tools::CaseLine line) {
        lines.push_back(std::move(line));
        return true;
      });
  if (!status.ok()) return status;
  return lines;
}

std::string rewritten(const std::string& line) {
  const tools::Field fields = tools::Field::parse(line);
  return tools::program_line(tools::read_program(fields, tools::read_mesh(fields["mesh"])), "id");
}

bool check_line(const std::string& line) {
  const absl::StatusOr<tools::Case> outcome = tools::parse_case(line).outcome;
  if (!outcome.ok()) {
    require(absl::IsInvalidArgument(outcome.status()), "a bad line is invalid");
    require(!outcome.status().message().empty(), "an error has a cause");
    return false;
  }
  const tools::MeshSpec& mesh = outcome->mesh;
  require(outcome->body != nullptr, "a case can be run");
  require(mesh.size() >= 1 && mesh.size() <= tools::kMaxCaseRanks, "a mesh is within the limit");
  for (int rank = 0; rank < mesh.size(); ++rank) {
    require(tools::index_of(mesh.ranks, rank) < mesh.size(), "a mesh has each rank");
  }
  const absl::StatusOr<tools::Case> padded = tools::parse_case(line + " \r").outcome;
  require(padded.ok() && padded->mesh == mesh, "a line's end changes nothing");
  if (tools::Field::parse(line)["op"].string() == "program") {
    const std::string written = rewritten(line);
    require(tools::parse_case(written).outcome.ok(), "a program that is written out is valid");
    require(rewritten(written) == written, "a program that is written out reads the same");
  }
  return true;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string start = R"({"format":1,"id":"seed","mesh":{"shape":[2],"names":["dp"]},"op":)";
  const std::string pair = R"({"shape":[2],"data":[1,0]})";
  const std::string one_each = "[[" + pair + "],[" + pair + "]]";
  const std::string two_each = "[[" + pair + "," + pair + "],[" + pair + "," + pair + "]]";
  const auto collective = [&](const char* op, const char* arguments, const char* dtype,
                              const std::string& inputs, const std::string& rest) {
    return start + '"' + op + R"(","mesh_dim":"dp","args":{)" + arguments + R"(},"dtype":")" +
           dtype + R"(","inputs":)" + inputs + ',' + rest + "}\n";
  };
  const std::string expect = R"("expect":)" + one_each;
  const auto program = [&](const char* steps) {
    return start + R"("program","steps":[)" + steps + "]}\n";
  };
  return {
      collective("all_reduce", R"("reduce_op":"max")", "bfloat16",
                 R"([[{"shape":[2],"data":[1.0,"0x0000"]}],[{"shape":[2],"data":[-0.5,0]}]])",
                 expect + R"(,"tolerance":0.01)"),
      collective("reduce_scatter_tensor", R"("reduce_op":"band","scatter_dim":0)", "float32",
                 one_each, R"("error":"invalid_argument")") +
          "\r\n" + collective("broadcast", R"("root":1)", "bool", one_each, expect),
      collective("scatter", R"("root":0)", "int64", two_each, expect),
      collective("all_to_all", R"("output_shapes":[[[2],[2]],[[2],[2]]])", "uint8", two_each,
                 R"("expect":)" + two_each),
      collective("all_to_all_single",
                 R"("input_split_sizes":[[2,0],[0,2]],"output_split_sizes":[[2,0],[0,2]])",
                 "float16", one_each, expect),
      collective("permute_tensor", R"("src_dst":[1,0])", "int32", one_each, expect),
      start +
          R"("mesh_view","args":{"steps":[{"kind":"unflatten","dim":"dp","sizes":[1,2],)"
          R"("names":["a","b"]},{"kind":"slice","names":["b"]},{"kind":"flatten","name":"c"}]},)"
          R"("dtype":"int64","inputs":[[],[]],"expect_names":["c"],"expect":[)"
          R"([{"shape":[2],"data":[0,1]},{"shape":[1],"data":[0]}],)"
          R"([{"shape":[2],"data":[0,1]},{"shape":[1],"data":[1]}]]})",
      collective("backward", R"("forward":"all_reduce","reduce_op":"sum","input_shapes":[[2],[2]])",
                 "float32", one_each, expect),
      collective("redistribute", R"j("global_shape":[4],"from":["S(0)"],"to":["SS(0,2)"])j",
                 "float32", one_each, expect + R"(,"peer_collectives":1)"),
      collective("full_tensor", R"j("global_shape":[2],"from":["P(max)"])j", "int32", one_each,
                 expect),
      start +
          R"j("layout_program","tensor":{"dtype":"float32","shape":[3],"data":[1,2,3,4,5,6],)j"
          R"j("ranks":[{},{"storage":"borrowed"}]},"steps":[)j"
          R"j({"call":"from_local","placements":["P(sum)"],"agree":true,"shape_given":false},)j"
          R"j({"call":"redistribute","input":0,"placements":["S(-1)"],"ranks":[{"lag":1},{}]},)j"
          R"j({"call":"full_tensor","input":1,"dtype":"bfloat16"}]})j",
      start +
          R"j("layout_program","tensor":{"dtype":"int8","shape":[6],"fill":"bits","seed":1},)j"
          R"j("steps":[{"call":"from_local","placements":["S(0,sizes=[5,1])"],"agree":true,)j"
          R"j("shape_given":true,"sizes_given":false},{"call":"redistribute","input":0,)j"
          R"j("mesh":{"shape":[1],"names":["a"],"ranks":[1]},"placements":["S(0,unit=4)"]},)j"
          R"j({"call":"redistribute","input":0,"in_list":true,"placements":["R"]},)j"
          R"j({"call":"save_and_load","input":2,"placements":["S(0,sections=[4,2],units=[1])"]}]})j",
      program(R"({"call":"all_reduce","mesh_dims":["dp"],"reduce_op":"sum","ranks":[)"
              R"({"inputs":[{"dtype":"float32","shape":[2,1],"data":[1.5,2],"layout":"transposed",)"
              R"("axis":0}],"waiting":"never"},{"inputs":[{"dtype":"float32","shape":[2,1],)"
              R"("fill":"moderate","seed":1,"storage":"borrowed","corrupt":1}],"lag":1}]},)"
              R"({"call":"all_gather_tensor","mesh_dims":["dp"],"dim":0,"uneven":true,"ranks":[)"
              R"({"inputs":[{"step":0,"result":0}]},{"inputs":[{"step":0,"result":0}]}]})"),
      program(
          R"({"call":"all_to_all_single","mesh_dims":["dp"],"ranks":[)"
          R"({"inputs":[{"dtype":"int8","shape":[3,2],"fill":"bits","seed":1}],"splits":[1,2]},)"
          R"({"inputs":[{"dtype":"int8","shape":[1,2],"fill":"edges","seed":2}],"splits":[0,1]})"
          R"(]},{"call":"exchange","mesh_dims":["dp"],"ranks":[)"
          R"({"inputs":[{"step":0,"result":0}],"peers":[1]},{"delay_us":5}]})"),
      program(R"({"call":"broadcast","mesh_dims":["dp"],"buffers":true,"root":1,"ranks":[)"
              R"({"inputs":[{"dtype":"int32","shape":[2],"data":[1,2]}]},)"
              R"({"inputs":[{"dtype":"int32","shape":[2],"data":[3,4]}]}]})"),
  };
}

bool check(std::string_view input) {
  const absl::StatusOr<std::vector<tools::CaseLine>> lines = lines_of(input);
  if (!lines.ok()) {
    require(absl::IsInvalidArgument(lines.status()), "a bad file is invalid");
    return false;
  }
  bool accepted = !lines->empty();
  size_t start = 0;
  int64_t number = 1;
  for (const tools::CaseLine& line : *lines) {
    for (; number < line.number; ++number) start = input.find('\n', start) + 1;
    require(input.substr(start, input.find('\n', start) - start).ends_with(line.text),
            "a line's number is its place in the file");
    accepted = check_line(line.text) && accepted;
  }
  return accepted;
}

}  // namespace funcol::fuzz::case_files
