#include "funcol/mesh/placement.h"

#include <charconv>
#include <memory>
#include <optional>
#include <ostream>

#include "base/status.h"

namespace funcol {
namespace {

// What stands between "name(" and ")".
std::optional<std::string_view> bracketed_after(std::string_view name, std::string_view text) {
  if (!text.starts_with(name)) return std::nullopt;
  text.remove_prefix(name.size());
  if (!text.starts_with('(') || !text.ends_with(')')) return std::nullopt;
  return text.substr(1, text.size() - 2);
}

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const char* end = std::to_address(text.end());
  const std::from_chars_result read = std::from_chars(std::to_address(text.begin()), end, value);
  return read.ec == std::errc() && read.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace

std::string to_string(const Placement& placement) {
  using detail::text;
  switch (placement.kind()) {
    case Placement::Kind::kShard:
      return text("S(", placement.dim(), ")");
    case Placement::Kind::kStridedShard:
      return text("SS(", placement.dim(), ",", placement.split_factor(), ")");
    case Placement::Kind::kPartial:
      return text("P(", placement.op(), ")");
    case Placement::Kind::kReplicate:
      break;
  }
  return "R";
}

std::ostream& operator<<(std::ostream& out, const Placement& placement) {
  return out << to_string(placement);
}

absl::StatusOr<Placement> parse_placement(std::string_view text) {
  if (text == "R") return Placement();
  if (const auto op = bracketed_after("P", text)) {
    FUNCOL_ASSIGN_OR_RETURN(const ReduceOp parsed, parse_reduce_op(*op));
    return Placement(Partial(parsed));
  }
  if (const auto dim = whole_number(bracketed_after("S", text).value_or(""))) {
    return Placement(Shard(*dim));
  }
  const std::string_view pair = bracketed_after("SS", text).value_or("");
  if (const size_t comma = pair.find(','); comma != std::string_view::npos) {
    const std::optional<int> dim = whole_number(pair.substr(0, comma));
    const std::optional<int> factor = whole_number(pair.substr(comma + 1));
    if (dim && factor) return Placement(StridedShard(*dim, *factor));
  }
  return detail::invalid("\"", text, "\" is not a placement: write R, S(0), SS(0,2) or P(sum)");
}

}  // namespace funcol
