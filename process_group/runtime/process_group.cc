#include "funcol/process_group/process_group.h"

#include <utility>

#include "funcol/process_group/flight_recorder.h"
#include "runtime/launch.h"
#include "runtime/uncollected_errors.h"

namespace funcol {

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
