#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/checks.h"
#include "base/deadline.h"
#include "base/hash.h"
#include "base/status.h"
#include "diagnostics/failure_messages.h"
#include "funcol/process_group/process_group.h"
#include "runtime/callback_scope.h"
#include "runtime/derived_group.h"
#include "runtime/submit.h"

namespace funcol {
namespace detail {
namespace {

absl::Status check_shrink(Communicator& group, const ShrinkOptions& options) {
  if (CallbackScope::active()) return invalid("a continuation cannot wait for the other ranks");
  FUNCOL_RETURN_IF_ERROR(check_timeout(options.timeout));
  for (const int rank : options.exclude) {
    FUNCOL_RETURN_IF_ERROR(check_rank("excluded rank", rank, group.size()));
  }
  if (group.begin_shrinking()) return absl::OkStatus();
  return invalid("group \"", group.name(), "\" has shrunk already; shrink the result instead");
}

// Each rank finds a cut in its own time, so an abort could reach a member first, and would point at
// this rank.
void fail_before_shrinking(Communicator& group) {
  const absl::Status error = group.engine().rank_error().current();
  const FailureCause cause = cause_of(error);
  for (int member = 0; cause.kind == FailureCause::Kind::kDied && member < group.size(); ++member) {
    if (!std::ranges::binary_search(cause.ranks, group.world_ranks()[member])) continue;
    const Presence presence = group.membership().presence(member);
    if (presence == Presence::kCutOff || presence == Presence::kPresent) {
      return group.health().fail(error);
    }
  }
  group.abort("it is shrinking");
}

absl::StatusOr<std::vector<int>> await_survivors(Communicator& group, const Deadline& deadline) {
  std::optional<ShrinkOutcome> polled;
  const auto settled = [&] {
    if (!polled) polled = group.membership().survivors(deadline);
    return polled.has_value();
  };
  group.engine().drive_until(settled, absl::InfiniteDuration());
  ShrinkOutcome outcome = polled.value_or(ShrinkOutcome{.kind = ShrinkOutcome::Kind::kDropped});
  if (outcome.kind == ShrinkOutcome::Kind::kSurvives) return std::move(outcome.survivors);
  if (outcome.kind == ShrinkOutcome::Kind::kFailed) return outcome.error;
  for (int& rank : outcome.unreachable) rank = group.world_ranks()[rank];
  std::ranges::sort(outcome.unreachable);
  return outcome.kind == ShrinkOutcome::Kind::kDropped
             ? dropped_from_group(group.world_rank(), group.name(), outcome.unreachable)
             : no_majority(group.name(), outcome.unreachable);
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessGroup> ProcessGroup::shrink(const ShrinkOptions& options,
                                                  SourceLocation where) const {
  using namespace detail;
  Communicator& group = handle_->communicator();
  if (group.engine().inherited()) return inherited_through_fork();
  const Call call(CallName("shrink"), BufferOptions{}, where);
  FUNCOL_RETURN_IF_ERROR(refuse(call, check_shrink(group, options)));
  const Deadline deadline(options.timeout.value_or(timeout()));

  for (const int excluded : options.exclude) group.membership().exclude(excluded);
  fail_before_shrinking(group);
  // Read before the rank recovers, since reading publishes a cause that was withheld.
  const absl::Status cause = group.health().status();
  group.engine().rank_error().recover({});
  const absl::StatusOr<std::vector<int>> agreed = await_survivors(group, deadline);
  if (!agreed.ok()) return refuse(call, agreed.status());
  const std::vector<int>& survivors = *agreed;
  std::vector<int> lost;
  for (int member = 0; member < size(); ++member) {
    if (!std::ranges::binary_search(survivors, member)) lost.push_back(world_ranks()[member]);
  }
  group.engine().rank_error().recover(lost);

  AbortScope scope{.key = Hash(group.key()).add(call.name.hash).value()};
  if (DeviceQueue* queue = group.world().device_queue()) {
    // A GPU's calls launch in one order, so its old queue cannot go on beside the new queue.
    queue->abort(cause);
    scope.world = group.world().renewed();
  }
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup smaller,
                          derive_group(*this, scope, survivors, {.name = name()}));
  const absl::Status prepared = prepare_device(smaller, std::nullopt, where);
  // If a member has died meanwhile, the caller needs the group to shrink it in turn.
  if (!prepared.ok() && !communicator_of(smaller).health().failed()) return prepared;
  return smaller;
}

}  // namespace funcol
