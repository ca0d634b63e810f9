#include "workload/case.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "workload/expectation.h"
#include "workload/layouts/layout_json.h"
#include "workload/layouts/layout_runner.h"
#include "workload/program/program_json.h"
#include "workload/program/runner.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

using detail::text;
using std::bind_front;

constexpr std::string_view kBlanks = " \t\r";

void extend_line(std::string& line, std::string_view more) {
  constexpr size_t kMostKept = kMaxCaseLineBytes + kByteOrderMark.size() + 1;
  const size_t kept = std::min(more.size(), kMostKept - line.size());
  line.append(more.substr(0, kept));
  // Cutting a line short must not make it blank.
  const size_t dropped = more.find_first_not_of(kBlanks, kept);
  if (dropped != std::string_view::npos) line.back() = more[dropped];
}

struct Op {
  std::string_view name;
  std::function<Case(const Field& line, const MeshSpec& mesh)> read;
  bool counts_collectives = false;
};

Case read_program_case(const Field& line, const MeshSpec& mesh) {
  auto body = [plan = line.require(Plan::of(read_program(line, mesh)))](
                  const DeviceMesh& devices, int rank) { return run_program(devices, rank, plan); };
  return {mesh, std::move(body)};
}

Case read_layout_program_case(const Field& line, const MeshSpec& mesh) {
  auto body = [program = read_layout_program(line, mesh)](const DeviceMesh& devices, int rank) {
    return run_layout_program(devices, rank, program);
  };
  return {mesh, std::move(body)};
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

absl::Status read_case_lines(const std::string& path, absl::FunctionRef<bool(CaseLine)> take) {
  const detail::FileDescriptor file(path == "-" ? dup(STDIN_FILENO)
                                                : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return detail::system_error("cannot open " + path, errno);
  std::array<char, 1 << 16> buffer;
  std::string start;
  CaseLine line{.number = 1, .text = ""};
  for (int64_t total = 0;;) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return detail::system_error("cannot read " + path, errno);
    std::string_view rest(buffer.data(), count);
    total += count;
    if (total > kMaxCaseFileBytes) {
      return detail::invalid(path, " is larger than the limit of ", kMaxCaseFileBytes >> 20,
                             " MiB");
    }
    start.append(rest.substr(0, 2 - start.size()));
    // The last line need not end with a newline.
    if (count == 0) rest = "\n";
    for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
      if (is_wide_text(start)) {
        return detail::invalid(path, " is UTF-16 or binary; case files are UTF-8");
      }
      extend_line(line.text, rest.substr(0, end));
      rest.remove_prefix(end + 1);
      CaseLine whole = std::exchange(line, {line.number + 1, ""});
      if (whole.text.starts_with(kByteOrderMark)) whole.text.erase(0, kByteOrderMark.size());
      const bool blank = whole.text.find_first_not_of(kBlanks) == std::string::npos;
      if (!blank && !take(std::move(whole))) return absl::OkStatus();
    }
    if (count == 0) return absl::OkStatus();
    extend_line(line.text, rest);
  }
}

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
