#include "base/lists.h"

namespace funcol::detail {

std::string name_ranks(absl::Span<const int> ranks) {
  constexpr size_t kMostNamed = 32;
  const std::string more =
      ranks.size() > kMostNamed ? text(" and ", ranks.size() - kMostNamed, " more") : "";
  return text(ranks.size() == 1 ? "rank " : "ranks ",
              absl::StrJoin(ranks.subspan(0, kMostNamed), ", "), more);
}

}  // namespace funcol::detail
