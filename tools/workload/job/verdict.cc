#include "workload/job/verdict.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/status.h"

namespace funcol::tools {
namespace {

using detail::text;
using enum Verdict::Kind;

constexpr std::array<std::string_view, 8> kKindNames = {
    "passed",       "interrupted",  "timeout",          "error",
    "wrong_result", "invalid_case", "no_shared_folder", "lost_rank"};

}  // namespace

std::string_view kind_name(Verdict::Kind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

Verdict verdict_of(Verdict::Kind kind, const absl::Status& status) {
  return {kind, -1, std::string(status.message())};
}

Verdict verdict_on_rank(int rank, const absl::Status& status) {
  if (status.ok()) return {};
  const std::string message = text("rank ", rank, ": ", status.message());
  if (absl::IsDataLoss(status)) return {kWrongResult, rank, message};
  return {absl::IsDeadlineExceeded(status) ? kTimeout : kError, rank,
          text(message, " (", status.code(), ")")};
}

void add_verdict(Json& object, const Verdict& verdict) {
  object.set("kind", kind_name(verdict.kind));
  if (verdict.rank >= 0) object.set("rank", verdict.rank);
  object.set("message", verdict.message);
}

std::string encode(const Verdict& verdict) {
  return text(kind_name(verdict.kind), " ", verdict.rank, " ", verdict.collectives.value_or(-1),
              "\n", verdict.message);
}

Verdict decode_verdict(std::string_view bytes) {
  const size_t end = bytes.find('\n');
  std::istringstream head{std::string(bytes.substr(0, end))};
  std::string name;
  int rank = -1;
  int collectives = -1;
  head >> name >> rank >> collectives;
  const auto* kind = std::ranges::find(kKindNames, name);
  if (head.fail() || end == std::string_view::npos || kind == kKindNames.end()) {
    return {kWrongResult, -1, "a rank's verdict was damaged on its way"};
  }
  return {static_cast<Verdict::Kind>(kind - kKindNames.begin()), rank,
          std::string(bytes.substr(end + 1)),
          collectives < 0 ? std::nullopt : std::optional(collectives)};
}

}  // namespace funcol::tools
