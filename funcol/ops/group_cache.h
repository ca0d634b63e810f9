#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "funcol/process_group/process_group.h"

namespace funcol::detail {

struct AbortScope;

// Groups that are made on demand, with no communication, from some ranks of one parent, and that
// abort together: the groups of a mesh and of all its views. Members find each other by their rank
// list, so each list has one group, which lives as long as the cache. Any thread may use the cache.
class GroupCache {
 public:
  // Every rank of `parent` calls, and blocks until all have given the same `description`. If
  // `ranks` is an error, this rank refuses the call and returns that error.
  static absl::StatusOr<std::shared_ptr<GroupCache>> create(
      const ProcessGroup& parent, std::string description,
      const absl::StatusOr<absl::Span<const int>>& ranks, std::optional<absl::Duration> timeout,
      SourceLocation where);
  GroupCache(const ProcessGroup& parent, std::shared_ptr<const AbortScope> scope,
             std::optional<absl::Duration> timeout)
      : parent_(parent), scope_(std::move(scope)), timeout_(timeout) {}

  const ProcessGroup& parent() const { return parent_; }
  // The group of the parent's `ranks`, which include this rank. A new group is named after `dims`.
  absl::StatusOr<ProcessGroup> group_of(const std::vector<int>& ranks,
                                        absl::Span<const std::string> dims);
  // As `group_of`, for `ranks` that may include some which the cache was not made for.
  absl::StatusOr<ProcessGroup> wider_group_of(const std::vector<int>& ranks, std::string_view name);
  // Those that `group_of` has made so far.
  std::vector<ProcessGroup> groups();
  // The same on all ranks, and new for each cache.
  uint64_t key() const;
  // If `init` was given a GPU, splits the NCCL communicator of `group` from the parent's now, and
  // not at its first collective. Every rank of the parent calls, with null if it is in no such
  // group.
  absl::Status split_for_device(const ProcessGroup* group, SourceLocation where) const;
  // Fails every group, on every rank. `what` names the groups in the error.
  void abort(std::string_view what, std::string_view reason) const;
  // A counter for the calls that this rank makes on `ranks`. It lives as long as the cache.
  std::atomic<uint64_t>& call_count(const std::vector<int>& ranks);
  // Counts this rank's calls that took no place in a wider group, since an error hid which group
  // that was. Later calls in those groups match only if the counts do. Relaxed: it orders no
  // memory.
  std::atomic<uint64_t>& skipped_calls() { return skipped_calls_; }

 private:
  using Groups = std::map<std::vector<int>, ProcessGroup>;

  absl::StatusOr<ProcessGroup> find_in(Groups& groups, const AbortScope& scope,
                                       const std::vector<int>& ranks, std::string_view name);

  const ProcessGroup parent_;
  const std::shared_ptr<const AbortScope> scope_;
  const std::optional<absl::Duration> timeout_;

  std::atomic<uint64_t> skipped_calls_{0};

  std::mutex mutex_;
  Groups groups_;
  Groups wider_groups_;
  std::map<std::vector<int>, std::atomic<uint64_t>> call_counts_;
};

}  // namespace funcol::detail
