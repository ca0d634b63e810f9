#include "workload/case.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "workload/layouts/layout_json.h"
#include "workload/layouts/layout_runner.h"
#include "workload/program/program_json.h"
#include "workload/program/runner.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

using detail::text;
using std::bind_front;

struct Op {
  std::string_view name;
  std::function<Case(const Field& line, const MeshSpec& mesh)> read;
  bool counts_collectives = false;
};

Case read_program_case(const Field& line, const MeshSpec& mesh) {
  auto body = [plan = line.require(Plan::of(read_program(line, mesh)))](
                  const DeviceMesh& devices, int rank, const std::string& /*folder*/) {
    return run_program(devices, rank, plan);
  };
  return {mesh, std::move(body)};
}

Case read_layout_program_case(const Field& line, const MeshSpec& mesh) {
  LayoutProgram program = read_layout_program(line, mesh);
  const bool saves = program.saves();
  auto body = [program = std::move(program)](const DeviceMesh& devices, int rank,
                                             const std::string& folder) {
    return run_layout_program(devices, rank, program, folder);
  };
  return {.mesh = mesh, .body = std::move(body), .needs_folder = saves};
}

Case read_backward(const Field& line, const MeshSpec& mesh) {
  const std::vector<Op> forward_ops = {
      {"all_reduce", bind_front(read_collective, Collective::kAllReduce)},
      {"all_gather_tensor", bind_front(read_collective, Collective::kAllGather)},
      {"reduce_scatter_tensor", bind_front(read_collective, Collective::kReduceScatter)},
      {"all_to_all_single", bind_front(read_collective, Collective::kAllToAllSingle)},
      {"permute_tensor", bind_front(read_collective, Collective::kPermute)},
      {"redistribute", bind_front(read_dtensor_case, DTensorCall::kBackward)},
  };
  return forward_ops[read_row(line["args"]["forward"], forward_ops)].read(line, mesh);
}

Op read_op(const Field& name) {
  const std::vector<Op> ops = {
      {"all_reduce", bind_front(read_collective, Collective::kAllReduce)},
      {"reduce", bind_front(read_collective, Collective::kReduce)},
      {"all_gather_tensor", bind_front(read_collective, Collective::kAllGather)},
      {"reduce_scatter_tensor", bind_front(read_collective, Collective::kReduceScatter)},
      {"broadcast", bind_front(read_collective, Collective::kBroadcast)},
      {"gather", bind_front(read_collective, Collective::kGather)},
      {"scatter", bind_front(read_collective, Collective::kScatterList)},
      {"all_to_all", bind_front(read_collective, Collective::kAllToAll)},
      {"all_to_all_single", bind_front(read_collective, Collective::kAllToAllSingle)},
      {"permute_tensor", bind_front(read_collective, Collective::kPermute)},
      {"mesh_view", read_mesh_view},
      {"distribute_tensor", bind_front(read_dtensor_case, DTensorCall::kDistribute), true},
      {"redistribute", bind_front(read_dtensor_case, DTensorCall::kRedistribute), true},
      {"full_tensor", bind_front(read_dtensor_case, DTensorCall::kFullTensor), true},
      {"backward", read_backward, true},
      {"program", read_program_case},
      {"layout_program", read_layout_program_case},
  };
  return ops[read_row(name, ops)];
}

}  // namespace

ParsedLine parse_case(std::string_view line) {
  if (std::ssize(line) > kMaxCaseLineBytes) {
    return {"", detail::invalid("the line is longer than the limit of ", kMaxCaseLineBytes >> 20,
                                " MiB")};
  }
  std::string id;
  try {
    const Field fields = Field::parse(line);
    if (const auto version = fields["format"].integer<int64_t>(); version != kCaseFormat) {
      fields["format"].refuse(
          text("version ", version, " is unknown; this funcol reads version ", kCaseFormat));
    }
    if (const auto name = fields.find("id")) id = name->string();
    const Op op = read_op(fields["op"]);
    Case parsed = op.read(fields, read_mesh(fields["mesh"]));
    if (const auto count = fields.find("peer_collectives")) {
      if (!op.counts_collectives) count->refuse(text(op.name, " has no count of collectives"));
      parsed.peer_collectives = count->integer(0);
    }
    return {id, std::move(parsed)};
  } catch (const FormatError& error) {
    return {id, absl::InvalidArgumentError(error.what())};
  }
}

}  // namespace funcol::tools
