// How a call, of this layer or the next, enters a group.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <vector>

#include "funcol/process_group/process_group.h"
#include "funcol/process_group/work.h"
#include "runtime/communicator.h"
#include "runtime/keep_alive.h"
#include "runtime/operation.h"

namespace funcol::detail {

// Shared by a group's handles and by its Work. Queued operations hold no share, so the last one is
// always the user's.
class GroupHandle final : public KeepAlive {
 public:
  explicit GroupHandle(std::unique_ptr<Communicator> communicator);
  ~GroupHandle() override;

  Communicator& communicator() const { return *communicator_; }

 private:
  std::unique_ptr<Communicator> communicator_;
};

struct GroupAccess {
  static absl::StatusOr<ProcessGroup> join(std::shared_ptr<World> world, GroupSpec spec,
                                           std::shared_ptr<Membership> family = nullptr);
  // The group of all of a new world's ranks.
  static absl::StatusOr<ProcessGroup> join_all(std::shared_ptr<World> world,
                                               absl::Duration timeout);
  static const std::shared_ptr<const GroupHandle>& handle(const ProcessGroup& group) {
    return group.handle_;
  }
};

inline Communicator& communicator_of(const ProcessGroup& group) {
  return GroupAccess::handle(group)->communicator();
}

// A call for a group. If `verdict` is an error, that is the outcome at once, and a refusal takes
// the call's place.
struct Request {
  std::unique_ptr<Operation> operation;
  absl::Status verdict = {};
  Route route = {};
  std::unique_ptr<Completion> result = std::make_unique<Completion>();
};

Work launch(const ProcessGroup& group, Request request);

// Queues a stand-in, on the host, for a collective that was refused. The caller has its error
// already, so the stand-in has no outcome that anyone should collect.
void keep_place(const ProcessGroup& group, std::unique_ptr<Operation> stand_in);

// Messages that proceed together, and are refused together. `joined` finishes when they all have.
Work launch_together(const ProcessGroup& group, std::vector<Request> requests,
                     std::unique_ptr<Completion> joined);

// As one of the two above, with a Work for each request.
std::vector<Work> launch_each(const ProcessGroup& group, std::vector<Request> requests);

// Sets up `parent` for the world's GPU, if it has one, and with it `subgroup`, which may be null on
// a rank that joins none. Every rank of `parent` calls, and blocks until all have.
absl::Status prepare_device(const ProcessGroup& parent, std::optional<const Communicator*> subgroup,
                            SourceLocation where);

}  // namespace funcol::detail
