#include "diagnostics/record_format.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <array>
#include <set>

#include "base/utf8.h"

namespace funcol::detail {
namespace {

// A JSON string, in which a byte that is not UTF-8 becomes the replacement character.
std::string json_string(std::string_view text) {
  std::string out = "\"";
  while (!text.empty()) {
    const auto byte = static_cast<uint8_t>(text.front());
    const size_t length = character_length(text);
    if (byte == '"' || byte == '\\') out += '\\';
    if (byte < 0x20 || length == 0) {
      absl::StrAppend(&out, "\\u", absl::Hex(length == 0 ? 0xfffd : byte, absl::kZeroPad4));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  out += '"';
  return out;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// The arguments in full if the call did not succeed, and otherwise a summary.
std::string describe_arguments(const CallRecord& call) {
  const TensorMeta& operands = call.operands;
  const CallProgress& progress = call.progress;
  if (!call.arguments.empty() || operands.count == 0) return call.arguments;
  const auto lengths = absl::MakeSpan(operands.lengths).subspan(0, operands.ndim);
  std::string summary =
      absl::StrCat(std::string(to_string(operands.dtype)), "[", absl::StrJoin(lengths, ", "),
                   lengths.size() < operands.ndim ? ", ...]" : "]");
  if (operands.count > 1) absl::StrAppend(&summary, " and ", operands.count - 1, " more");
  if (reduces(progress.pattern))
    absl::StrAppend(&summary, ", ", std::string(to_string(progress.op)));
  if (has_root(progress.pattern)) absl::StrAppend(&summary, ", root ", progress.root);
  if (call.tag != 0) absl::StrAppend(&summary, ", tag ", call.tag);
  return summary;
}

void append_call(std::string& out, const CallRecord& call) {
  const CallProgress& progress = call.progress;
  const auto& [group, sender, receiver] = call.origin;
  absl::StrAppend(&out, R"({"kind":"call","name":)", json_string(call.name), R"(,"group":")",
                  hex_id(group->key), R"(","number":)", progress.number);
  if (sender != kNobody) absl::StrAppend(&out, R"(,"sender":)", sender);
  if (receiver != kNobody) absl::StrAppend(&out, R"(,"receiver":)", receiver);
  absl::StrAppend(&out, R"(,"arguments":)", json_string(describe_arguments(call)));
  if (progress.begun) {
    absl::StrAppend(&out, R"(,"fingerprint":")", hex_id(progress.fingerprint), "\"");
  }
  absl::StrAppend(&out, R"(,"bytes":)", call.operands.bytes, R"(,"file":)",
                  json_string(call.where.file()), R"(,"line":)", call.where.line(),
                  R"(,"called_ns":)", progress.called_ns);
  if (call.waited) {
    absl::StrAppend(&out, R"(,"waited_from_ns":)", call.waited->from_ns, R"(,"waited_until_ns":)",
                    call.waited->until_ns);
  }
  if (call.finished_ns != 0) {
    absl::StrAppend(&out, R"(,"finished_ns":)", call.finished_ns, R"(,"outcome":")",
                    call.refused ? "REFUSED" : absl::StatusCodeToString(call.outcome), "\"");
  }
  out += "}\n";
}

}  // namespace

std::string format_record(const RecordOwner& owner, std::string_view reason,
                          absl::Span<const CallRecord> calls) {
  const uint64_t dropped = calls.empty() ? 0 : calls.back().progress.sequence - calls.size();
  std::string out =
      absl::StrCat(R"({"kind":"funcol-flight-record","format":)", kRecordFormat, R"(,"world":")",
                   hex_id(owner.world), R"(","rank":)", owner.rank, R"(,"size":)", owner.size,
                   R"(,"host":)", json_string(host_name()), R"(,"pid":)", getpid(), R"(,"reason":)",
                   json_string(reason), R"(,"written_ns":)", absl::GetCurrentTimeNanos(),
                   R"(,"notes_waits":1,"dropped":)", dropped, "}\n");
  std::set<uint64_t> listed;
  for (const CallRecord& call : calls) {
    const GroupSpec& group = *call.origin.group;
    if (!listed.insert(group.key).second) continue;
    absl::StrAppend(&out, R"({"kind":"group","group":")", hex_id(group.key), R"(","name":)",
                    json_string(group.name), R"(,"ranks":[)", absl::StrJoin(group.world_ranks, ","),
                    "]}\n");
  }
  for (const CallRecord& call : calls) append_call(out, call);
  absl::StrAppend(&out, R"({"kind":"end"})", "\n");
  return out;
}

}  // namespace funcol::detail
