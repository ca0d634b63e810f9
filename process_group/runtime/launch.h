// How a call, of this layer or the next, enters a group.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>

#include "funcol/process_group/process_group.h"
#include "funcol/process_group/work.h"
#include "runtime/anchor.h"
#include "runtime/communicator.h"
#include "runtime/operation.h"

namespace funcol::detail {

// Shared by a group's handles and by its Work. Queued operations hold no share, so the last one is
// always the user's.
class GroupHandle final : public Anchor {
 public:
  explicit GroupHandle(std::unique_ptr<Communicator> communicator);
  ~GroupHandle() override;

  Communicator& communicator() const { return *communicator_; }

 private:
  std::unique_ptr<Communicator> communicator_;
};

struct GroupAccess {
  static absl::StatusOr<ProcessGroup> join(std::shared_ptr<World> world, GroupSpec spec);
  static const std::shared_ptr<const GroupHandle>& handle(const ProcessGroup& group) {
    return group.handle_;
  }
};

inline Communicator& communicator_of(const ProcessGroup& group) {
  return GroupAccess::handle(group)->communicator();
}

// Queues `operation`, whose outcome goes to `result`. If `verdict` is an error, that is the outcome
// at once, and a refusal takes the call's place.
Work launch(const ProcessGroup& group, std::unique_ptr<Operation> operation, absl::Status verdict,
            Route route = {}, std::unique_ptr<Completion> result = std::make_unique<Completion>());

}  // namespace funcol::detail
