#include "ops/group_cache.h"

#include <absl/strings/str_join.h>

#include "base/status.h"
#include "runtime/derived_group.h"
#include "runtime/submit.h"

namespace funcol::detail {

absl::StatusOr<std::shared_ptr<GroupCache>> GroupCache::create(
    const ProcessGroup& parent, std::string description,
    const absl::StatusOr<absl::Span<const int>>& ranks, std::optional<absl::Duration> timeout,
    SourceLocation where) {
  const Call call(CallName("set-up"), BufferOptions{}, where);
  const uint64_t fingerprint = call.hash().add_all(description).value();
  auto agreement = std::make_unique<ControlOp>(call, fingerprint, std::move(description));
  FUNCOL_RETURN_IF_ERROR(submit(parent, {std::move(agreement), ranks.status()}).wait());
  FUNCOL_ASSIGN_OR_RETURN(AbortScope scope,
                          bind_scope(parent, communicator_of(parent).next_scope_key(), *ranks));
  return std::make_shared<GroupCache>(parent, std::make_shared<AbortScope>(std::move(scope)),
                                      timeout);
}

absl::StatusOr<ProcessGroup> GroupCache::group_of(const std::vector<int>& ranks,
                                                  absl::Span<const std::string> dims) {
  return find_in(groups_, *scope_, ranks, dims.empty() ? "self" : absl::StrJoin(dims, "+"));
}

absl::StatusOr<ProcessGroup> GroupCache::wider_group_of(const std::vector<int>& ranks,
                                                        std::string_view name) {
  AbortScope wider = *scope_;
  wider.key = Hash(scope_->key).add(CallName("wider group").hash).value();
  wider.has_unbound_ranks = true;
  return find_in(wider_groups_, wider, ranks, name);
}

absl::StatusOr<ProcessGroup> GroupCache::find_in(Groups& groups, const AbortScope& scope,
                                                 const std::vector<int>& ranks,
                                                 std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (const auto found = groups.find(ranks); found != groups.end()) return found->second;
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group,
                          derive_group(parent_, scope, ranks, {.timeout = timeout_, .name = name}));
  groups.emplace(ranks, group);
  return group;
}

std::vector<ProcessGroup> GroupCache::groups() {
  const std::lock_guard lock(mutex_);
  std::vector<ProcessGroup> all;
  all.reserve(groups_.size());
  for (const auto& [ranks, group] : groups_) all.push_back(group);
  return all;
}

uint64_t GroupCache::key() const { return scope_->key; }

absl::Status GroupCache::split_for_device(const ProcessGroup* group, SourceLocation where) const {
  return prepare_device(parent_, group != nullptr ? &communicator_of(*group) : nullptr, where);
}

void GroupCache::abort(std::string_view what, std::string_view reason) const {
  abort_scope(parent_, *scope_, what, reason);
}

std::atomic<uint64_t>& GroupCache::call_count(const std::vector<int>& ranks) {
  const std::lock_guard lock(mutex_);
  return call_counts_[ranks];
}

}  // namespace funcol::detail
