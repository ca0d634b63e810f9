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
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(ranks); found != groups_.end()) {
    return found->second;
  }
  const std::string name = dims.empty() ? "self" : absl::StrJoin(dims, "+");
  FUNCOL_ASSIGN_OR_RETURN(
      const ProcessGroup group,
      derive_group(parent_, *scope_, ranks, {.timeout = timeout_, .name = name}));
  groups_.emplace(ranks, group);
  return group;
}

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
