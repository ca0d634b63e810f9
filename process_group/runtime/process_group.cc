#include "funcol/process_group/process_group.h"

#include <utility>

#include "base/status.h"
#include "funcol/process_group/flight_recorder.h"
#include "runtime/callback_scope.h"
#include "runtime/group_handle.h"
#include "runtime/uncollected_errors.h"
#include "runtime/world_scope.h"

namespace funcol {
namespace detail {

GroupHandle::~GroupHandle() {
  // After a fork the group still belongs to the parent, so the child must neither drain nor leave
  // it.
  if (engine().inherited()) {
    communicator_.release();  // NOLINT(bugprone-unused-return-value)
  } else if (CallbackScope::active()) {
    // A queued call may be waiting for the very continuation that held this handle.
    CallbackScope::run_after([group = std::move(communicator_)] {});
  }
}

absl::StatusOr<ProcessGroup> GroupAccess::join(std::shared_ptr<World> world, GroupSpec spec,
                                               std::shared_ptr<Membership> scope) {
  FUNCOL_ASSIGN_OR_RETURN(
      std::unique_ptr<Membership> membership,
      world->engine->backend().join(spec.key, spec.parent_key, spec.world_ranks, spec.rank));
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Channel> channel, membership->open_collectives());
  return ProcessGroup(std::make_shared<GroupHandle>(
      std::make_unique<Communicator>(std::move(world), std::move(spec), std::move(membership),
                                     std::move(channel), std::move(scope))));
}

absl::StatusOr<ProcessGroup> start_world(std::unique_ptr<Backend> backend, WorldConfig config,
                                         absl::Duration timeout) {
  GroupSpec spec{.name = "world",
                 .world_ranks = all_ranks(backend->size()),
                 .rank = backend->rank(),
                 .timeout = timeout};
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<Engine> running,
                          Engine::start(std::move(backend), config.dry_run));
  // The progress thread has a share of `running`, so worlds count their shares apart.
  config.engine.reset(running.get(), [running](Engine* /*same*/) mutable {
    std::exchange(running, nullptr)->shut_down();
  });
  if (!config.dry_run) {
    absl::StatusOr<std::shared_ptr<WorldScope>> scope = WorldScope::join(config.engine);
    if (!scope.ok()) return running->fail_start(scope.status());
    config.scope = *std::move(scope);
  }
  const auto world = std::make_shared<World>(std::move(config));
  absl::StatusOr<ProcessGroup> group = GroupAccess::join(world, std::move(spec));
  if (!group.ok()) return running->fail_start(group.status());
  return group;
}

}  // namespace detail

ProcessGroup::ProcessGroup(std::shared_ptr<const detail::GroupHandle> handle)
    : handle_(std::move(handle)) {}

int ProcessGroup::rank() const { return handle_->communicator().rank(); }

int ProcessGroup::size() const { return handle_->communicator().size(); }

absl::Span<const int> ProcessGroup::world_ranks() const {
  return handle_->communicator().world_ranks();
}

std::string_view ProcessGroup::name() const { return handle_->communicator().name(); }

std::string_view ProcessGroup::backend() const {
  return handle_->communicator().membership().route();
}

std::vector<int> ProcessGroup::hosts() const {
  std::vector<int> hosts(size());
  for (int member = 0; member < size(); ++member) {
    hosts[member] = handle_->communicator().membership().host_of(member);
  }
  return hosts;
}

Device ProcessGroup::device() const { return handle_->communicator().world().device; }

absl::Duration ProcessGroup::timeout() const { return handle_->communicator().timeout(); }

absl::Status ProcessGroup::status() const {
  if (handle_->engine().inherited()) return detail::inherited_through_fork();
  const absl::Status status = handle_->communicator().health().status();
  detail::collect_error(status);
  return handle_->engine().tell(status);
}

void ProcessGroup::abort(std::string_view reason) const {
  if (!handle_->engine().inherited()) handle_->communicator().abort(reason);
}

absl::StatusOr<std::string> write_flight_record(const ProcessGroup& group,
                                                std::string_view directory) {
  detail::Engine& engine = detail::communicator_of(group).engine();
  if (engine.inherited()) return detail::inherited_through_fork();
  return engine.recorder().write_on_request(directory, [&] { return engine.calls(); });
}

}  // namespace funcol
