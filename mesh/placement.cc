#include "funcol/mesh/placement.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <atomic>
#include <charconv>
#include <memory>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include "base/status.h"

namespace funcol {
namespace detail {

// What the copies of a placement share.
struct ShardLengths {
  // Sections or sizes.
  std::vector<int64_t> lengths;
  std::vector<int64_t> units;
  // Dropping a share is acq_rel, so that every holder's reads come before the deletion.
  mutable std::atomic<int64_t> shares{1};
};

void retain(const ShardLengths* lengths) {
  lengths->shares.fetch_add(1, std::memory_order_relaxed);
}

void release(const ShardLengths* lengths) {
  if (lengths->shares.fetch_sub(1, std::memory_order_acq_rel) == 1) delete lengths;
}

bool same_lengths(const ShardLengths* left, const ShardLengths* right) {
  return left != nullptr && right != nullptr && left->lengths == right->lengths &&
         left->units == right->units;
}

}  // namespace detail

namespace {

// What stands between "name(" and ")".
std::optional<std::string_view> bracketed_after(std::string_view name, std::string_view text) {
  if (!text.starts_with(name)) return std::nullopt;
  text.remove_prefix(name.size());
  if (!text.starts_with('(') || !text.ends_with(')')) return std::nullopt;
  return text.substr(1, text.size() - 2);
}

template <class Integer = int>
std::optional<Integer> whole_number(std::string_view text) {
  Integer value = 0;
  const char* end = std::to_address(text.end());
  const std::from_chars_result read = std::from_chars(std::to_address(text.begin()), end, value);
  return read.ec == std::errc() && read.ptr == end ? std::optional(value) : std::nullopt;
}

// What stands before and after the first `joint`. With no joint, the second part is empty.
std::pair<std::string_view, std::string_view> around(std::string_view text,
                                                     std::string_view joint) {
  const size_t at = text.find(joint);
  if (at == std::string_view::npos) return {text, ""};
  return {text.substr(0, at), text.substr(at + joint.size())};
}

std::string list_text(Dims numbers) { return detail::text("[", absl::StrJoin(numbers, ","), "]"); }

std::optional<std::vector<int64_t>> read_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return std::nullopt;
  std::vector<int64_t> numbers;
  if (text.size() == 2) return numbers;
  for (const auto& item : absl::StrSplit(std::string(text.substr(1, text.size() - 2)), ',')) {
    const auto number = whole_number<int64_t>({item.data(), item.size()});
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

// From what stands in the brackets of "S(...)".
std::optional<Placement> read_shard(std::string_view text) {
  if (const std::optional<int> dim = whole_number(text)) return Shard(*dim);
  const auto [first, rest] = around(text, ",");
  const auto [name, value] = around(rest, "=");
  const std::optional<int> dim = whole_number(first);
  if (!dim) return std::nullopt;
  if (name == "unit") {
    if (const auto unit = whole_number<int64_t>(value)) return UnitShard(*dim, *unit);
  } else if (name == "sizes") {
    if (const auto sizes = read_list(value)) return SizedShard(*dim, *sizes);
  } else if (name == "sections") {
    const auto lists = around(value, ",units=");
    const auto sections = read_list(lists.first);
    const auto units = read_list(lists.second);
    if (sections && units) return SectionShard(*dim, *sections, *units);
  }
  return std::nullopt;
}

}  // namespace

Placement::Placement(Kind kind, int dim, Dims lengths, Dims units) : kind_(kind), dim_(dim) {
  auto* made =
      new detail::ShardLengths{{lengths.begin(), lengths.end()}, {units.begin(), units.end()}};
  lengths_ = detail::Ref<const detail::ShardLengths>::adopt(made);
  if (kind == Kind::kSectionShard && units.size() == 1)
    made->units.assign(lengths.size(), units[0]);
}

Dims Placement::units() const { return lengths_ ? lengths_->units : Dims(); }

Dims Placement::sections() const {
  return lengths_ && kind_ == Kind::kSectionShard ? lengths_->lengths : Dims();
}

Dims Placement::sizes() const {
  return lengths_ && kind_ == Kind::kSizedShard ? lengths_->lengths : Dims();
}

std::string to_string(const Placement& placement) {
  using detail::text;
  switch (placement.kind()) {
    case Placement::Kind::kShard:
      return text("S(", placement.dim(), ")");
    case Placement::Kind::kStridedShard:
      return text("SS(", placement.dim(), ",", placement.split_factor(), ")");
    case Placement::Kind::kUnitShard:
      return text("S(", placement.dim(), ",unit=", absl::StrJoin(placement.units(), ""), ")");
    case Placement::Kind::kSectionShard:
      return text("S(", placement.dim(), ",sections=", list_text(placement.sections()),
                  ",units=", list_text(placement.units()), ")");
    case Placement::Kind::kSizedShard:
      return text("S(", placement.dim(), ",sizes=", list_text(placement.sizes()), ")");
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
  if (const auto shard = read_shard(bracketed_after("S", text).value_or(""))) return *shard;
  const auto pair = around(bracketed_after("SS", text).value_or(""), ",");
  const std::optional<int> dim = whole_number(pair.first);
  const std::optional<int> factor = whole_number(pair.second);
  if (dim && factor) return Placement(StridedShard(*dim, *factor));
  return detail::invalid("\"", text,
                         "\" is not a placement: write R, S(0), SS(0,2), S(0,unit=64), "
                         "S(0,sections=[8,4],units=[2,1]), S(0,sizes=[5,0]) or P(sum)");
}

}  // namespace funcol
