#include "workload/case.h"

#include <array>
#include <utility>

#include "base/status.h"
#include "workload/case_file.h"
#include "workload/ops.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

struct Op {
  std::string_view name;
  CaseBody (*read)(const Field& line, const MeshSpec& mesh);
  bool counts_collectives = false;
};

template <Collective Which>
CaseBody read_call(const Field& line, const MeshSpec& mesh) {
  return read_collective(Which, line, mesh);
}

constexpr std::array<Op, 17> kOps = {{
    {"all_reduce", read_call<Collective::kAllReduce>},
    {"reduce", read_call<Collective::kReduce>},
    {"all_gather_tensor", read_call<Collective::kAllGather>},
    {"reduce_scatter_tensor", read_call<Collective::kReduceScatter>},
    {"broadcast", read_call<Collective::kBroadcast>},
    {"gather", read_call<Collective::kGather>},
    {"scatter", read_call<Collective::kScatterList>},
    {"all_to_all", read_call<Collective::kAllToAll>},
    {"all_to_all_single", read_call<Collective::kAllToAllSingle>},
    {"permute_tensor", read_call<Collective::kPermute>},
    {"mesh_view", read_mesh_view},
    {"distribute_tensor", read_distribute_tensor, true},
    {"redistribute", read_redistribute, true},
    {"full_tensor", read_full_tensor, true},
    {"backward", read_backward, true},
    {"program", read_program_case},
    {"layout_program", read_layout_program_case},
}};

const Op& read_op(const Field& name) {
  std::array<std::string_view, kOps.size()> names;
  std::ranges::transform(kOps, names.begin(), &Op::name);
  return kOps.at(name.choice<size_t>(names));
}

void check_format(const Field& format) {
  if (const auto version = format.integer<int64_t>(); version != kCaseFormat) {
    format.refuse(
        detail::text("version ", version, " is unknown; this funcol reads version ", kCaseFormat));
  }
}

std::optional<int> read_peer_collectives(const Field& line, const Op& op) {
  const std::optional<Field> count = line.find("peer_collectives");
  if (!count) return std::nullopt;
  if (!op.counts_collectives) count->refuse(detail::text(op.name, " has no count of collectives"));
  return count->integer(0);
}

}  // namespace

ParsedLine parse_case(std::string_view line) {
  ParsedLine parsed;
  if (std::ssize(line) > kMaxCaseLineBytes) {
    parsed.outcome =
        detail::invalid("the line is longer than the limit of ", kMaxCaseLineBytes >> 20, " MiB");
    return parsed;
  }
  try {
    const Field fields = Field::parse(line);
    check_format(fields["format"]);
    if (const std::optional<Field> id = fields.find("id")) parsed.id = id->string();
    const Op& op = read_op(fields["op"]);
    MeshSpec mesh = read_mesh(fields["mesh"]);
    CaseBody body = op.read(fields, mesh);
    parsed.outcome = Case{std::move(mesh), std::move(body), read_peer_collectives(fields, op)};
  } catch (const FormatError& error) {
    parsed.outcome = absl::InvalidArgumentError(error.what());
  }
  return parsed;
}

}  // namespace funcol::tools
