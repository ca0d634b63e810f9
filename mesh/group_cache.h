#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "rank_grid.h"
#include "runtime/derived_group.h"

namespace funcol::detail {

// The groups of one created mesh and all its views. Members find each other by their rank list, so
// each list has one group, which lives as long as any of those meshes. Any thread may use it.
class GroupCache {
 public:
  GroupCache(const ProcessGroup& parent, AbortScope scope, std::optional<absl::Duration> timeout)
      : parent_(parent), scope_(std::move(scope)), timeout_(timeout) {}

  const ProcessGroup& parent() const { return parent_; }
  const AbortScope& scope() const { return scope_; }

  // The group of `members`, which include this rank. A new group is named after their dims.
  absl::StatusOr<ProcessGroup> group_of(const RankGrid& members);
  // How many MeshCalls this rank has made on the views that have `ranks`. It lives as long as this.
  std::atomic<uint64_t>& call_count(const std::vector<int>& ranks);

 private:
  const ProcessGroup parent_;
  const AbortScope scope_;
  const std::optional<absl::Duration> timeout_;

  std::mutex mutex_;
  std::map<std::vector<int>, ProcessGroup> groups_;
  std::map<std::vector<int>, std::atomic<uint64_t>> call_counts_;
};

}  // namespace funcol::detail
