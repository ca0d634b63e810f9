#include "group_cache.h"

#include <absl/strings/str_join.h>

#include <string>

#include "base/status.h"
#include "runtime/derived_group.h"

namespace funcol::detail {

absl::StatusOr<ProcessGroup> GroupCache::group_of(const RankGrid& members) {
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(members.ranks()); found != groups_.end()) {
    return found->second;
  }
  const std::string name = members.ndim() == 0 ? "self" : absl::StrJoin(members.names(), "+");
  FUNCOL_ASSIGN_OR_RETURN(
      const ProcessGroup group,
      derive_group(parent_, scope_, members.ranks(), {.timeout = timeout_, .name = name}));
  groups_.emplace(members.ranks(), group);
  return group;
}

std::atomic<uint64_t>& GroupCache::call_count(const std::vector<int>& ranks) {
  const std::lock_guard lock(mutex_);
  return call_counts_[ranks];
}

}  // namespace funcol::detail
