// The payload is text, since Abseil prints it with the error: `died group=0 ranks=2-3,7`.
#include "diagnostics/failure_cause.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/hex.h"
#include "transport/packed_status.h"

namespace funcol::detail {
namespace {

constexpr std::array<absl::string_view, 7> kKindNames = {"other", "died",     "left",   "late",
                                                         "cycle", "mismatch", "aborted"};
// A program can attach a payload of its own making, which must not exhaust memory.
constexpr int kMostDecodedRanks = 1 << 20;
// No run of ranks and no edge takes more bytes than this.
constexpr size_t kLongestItem = 64;

bool has_room(const std::string& encoded) {
  return encoded.size() + kLongestItem < kMostCauseBytes;
}

std::string encode(const FailureCause& cause) {
  std::string encoded =
      absl::StrCat(kKindNames[static_cast<size_t>(cause.kind)], " group=", absl::Hex(cause.group));
  const std::vector<int>& ranks = cause.ranks;
  for (size_t first = 0, last = 0; first < ranks.size() && has_room(encoded); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    absl::StrAppend(&encoded, first == 0 ? " ranks=" : ",", ranks[first]);
    if (last > first) absl::StrAppend(&encoded, "-", ranks[last]);
  }
  for (size_t index = 0; index < cause.cycle.size() && has_room(encoded); ++index) {
    const auto& [waiting, awaited, call] = cause.cycle[index];
    absl::StrAppend(&encoded, index == 0 ? " waits=" : ",", waiting, ":", awaited, ":",
                    absl::Hex(call));
  }
  return encoded;
}

void decode_run(absl::string_view run, std::vector<int>& ranks) {
  const std::pair<absl::string_view, absl::string_view> ends = absl::StrSplit(run, '-');
  int first = 0;
  int last = 0;
  if (!absl::SimpleAtoi(ends.first, &first)) return;
  if (!absl::SimpleAtoi(ends.second, &last)) last = first;
  if (!ranks.empty() && first <= ranks.back()) return;
  for (int rank = first; rank <= std::min(last, kMostDecodedRanks); ++rank) ranks.push_back(rank);
}

void decode_edge(absl::string_view encoded, std::vector<FailureCause::Edge>& cycle) {
  const std::vector<absl::string_view> parts = absl::StrSplit(encoded, ':');
  FailureCause::Edge edge;
  if (parts.size() == 3 && absl::SimpleAtoi(parts[0], &edge.waiting) &&
      absl::SimpleAtoi(parts[1], &edge.awaited) && parse_hex(parts[2], edge.call)) {
    cycle.push_back(edge);
  }
}

}  // namespace

absl::Status with_cause(absl::Status error, FailureCause cause) {
  std::ranges::sort(cause.ranks);
  cause.ranks.erase(std::ranges::unique(cause.ranks).begin(), cause.ranks.end());
  return with_encoded_cause(std::move(error), encode(cause));
}

FailureCause cause_of(const absl::Status& error) {
  FailureCause cause;
  const std::string encoded = encoded_cause(error);
  for (const absl::string_view field : absl::StrSplit(encoded, ' ')) {
    const std::pair<absl::string_view, absl::string_view> entry = absl::StrSplit(field, '=');
    const auto& [key, value] = entry;
    if (const auto* name = std::ranges::find(kKindNames, key); name != kKindNames.end()) {
      cause.kind = static_cast<FailureCause::Kind>(name - kKindNames.begin());
    }
    if (key == "group" && !parse_hex(value, cause.group)) cause.group = 0;
    for (const absl::string_view item : absl::StrSplit(value, ',')) {
      if (key == "ranks") decode_run(item, cause.ranks);
      if (key == "waits") decode_edge(item, cause.cycle);
    }
  }
  return cause;
}

}  // namespace funcol::detail
