#include "runtime/launch.h"

#include <utility>

#include "base/status.h"
#include "runtime/callback_scope.h"
#include "runtime/checks.h"

namespace funcol::detail {
namespace {

// The lane for a call, or why it takes no place in any.
absl::StatusOr<Lane*> admit(Communicator& group, const Operation& operation, Route route) {
  if (group.engine().inherited()) return inherited_through_fork();
  if (CallbackScope::active()) {
    return refuse(operation.call(),
                  invalid("a collective inside a continuation would take a different place in the "
                          "order on each rank; pass the future as an operand instead"));
  }
  if (group.health().failed()) return group.health().status();
  FUNCOL_RETURN_IF_ERROR(refuse(operation.call(), route.check(group.size())));
  absl::StatusOr<Lane*> lane = group.lane(route);
  if (lane.ok()) return lane;
  group.health().fail(with_context(
      lane.status(), text("rank ", group.world_rank(), " could not begin ", operation.describe())));
  return group.health().status();
}

// Holds back a caller that lets go of calls faster than they finish, so that memory stays bounded.
// The other ranks may be waiting for this caller elsewhere, so the bound rises if nothing moves.
void relieve(Engine& engine, Lane& lane) {
  constexpr absl::Duration kLongestStall = absl::Seconds(1);
  while (lane.flooded()) {
    const int64_t before = lane.weight_finished();
    const auto moved = [&] { return lane.weight_finished() != before || !lane.flooded(); };
    if (!engine.drive_until(moved, kLongestStall)) lane.raise_flood_level();
  }
}

}  // namespace

GroupHandle::GroupHandle(std::unique_ptr<Communicator> communicator)
    : Anchor(communicator->engine()), communicator_(std::move(communicator)) {}

GroupHandle::~GroupHandle() {
  // The group is still the parent's, and the child must neither drain nor leave it.
  if (engine().inherited()) {
    communicator_.release();  // NOLINT(bugprone-unused-return-value)
  } else if (CallbackScope::active()) {
    // A queued call may be waiting for the very continuation that held this handle.
    CallbackScope::run_after(
        new CallbackScope::Task{[group = std::move(communicator_)] {}, nullptr});
  }
}

absl::StatusOr<ProcessGroup> GroupAccess::join(std::shared_ptr<World> world, GroupSpec spec) {
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Communicator> communicator,
                          Communicator::join(std::move(world), std::move(spec)));
  return ProcessGroup(std::make_shared<GroupHandle>(std::move(communicator)));
}

Work launch(const ProcessGroup& group, std::unique_ptr<Operation> operation, absl::Status verdict,
            Route route, std::unique_ptr<Completion> result) {
  Communicator& communicator = communicator_of(group);
  const absl::StatusOr<Lane*> lane = admit(communicator, *operation, route);
  if (!lane.ok()) return finished_work(lane.status(), std::move(result));

  if (const Call& call = operation->call(); call.timeout) {
    verdict.Update(refuse(call, check_timeout(call.timeout)));
  }
  auto completion = Ref<Completion>::adopt(result.release());
  if (verdict.ok()) {
    operation->queued.completion = completion.get();
  } else {
    operation = std::make_unique<Refusal>(*operation, verdict);
    completion->finish(std::move(verdict));
  }
  communicator.engine().submit(**lane, std::move(operation));
  relieve(communicator.engine(), **lane);
  return WorkAccess::make(std::move(completion), GroupAccess::handle(group));
}

}  // namespace funcol::detail
