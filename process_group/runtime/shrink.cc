#include <vector>

#include "base/deadline.h"
#include "base/hash.h"
#include "base/status.h"
#include "funcol/process_group/process_group.h"
#include "runtime/callback_scope.h"
#include "runtime/checks.h"
#include "runtime/derived_group.h"
#include "runtime/launch.h"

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

// Each fate is settled once, by whoever is first, so all ranks find the same survivors whatever
// happens meanwhile.
std::vector<int> await_survivors(Communicator& group, const Deadline& deadline) {
  Membership& members = group.membership();
  std::vector<int> survivors;
  for (int rank = 0; rank < group.size(); ++rank) {
    Fate fate = Fate::kOpen;
    const auto settled = [&] {
      const bool lost = members.presence(rank) != Presence::kPresent || deadline.passed();
      fate = members.settle(rank, lost ? Fate::kDropped : Fate::kOpen);
      return fate != Fate::kOpen;
    };
    group.engine().drive_until(settled, absl::InfiniteDuration());
    if (fate == Fate::kStays) survivors.push_back(rank);
  }
  return survivors;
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

  for (const int excluded : options.exclude) group.membership().settle(excluded, Fate::kDropped);
  group.abort("it is shrinking");
  group.engine().plight().recover();
  if (group.membership().settle(rank(), Fate::kStays) != Fate::kStays) {
    return refuse(call, absl::FailedPreconditionError(
                            text("rank ", group.world_rank(), " was dropped from group \"", name(),
                                 "\": it was excluded, or the others did not wait this long")));
  }
  const std::vector<int> survivors = await_survivors(group, deadline);
  // Ranks may have gone meanwhile, and the program knows that they are not in the new group.
  group.engine().plight().recover();

  const Family family{.key = Hash(group.key()).add(call.name.hash).value(),
                      .world = group.world().renewed()};
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup smaller,
                          derive_group(*this, family, survivors, {.name = name()}));
  FUNCOL_RETURN_IF_ERROR(prepare_device(smaller, std::nullopt, where));
  return smaller;
}

}  // namespace funcol
