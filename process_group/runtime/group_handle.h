#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "funcol/process_group/process_group.h"
#include "runtime/communicator.h"
#include "runtime/keep_alive.h"

namespace funcol::detail {

// Shared by a group's handles and by its Work. Queued operations hold no share, so the last share
// is always the user's.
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
                                           std::shared_ptr<Membership> scope = nullptr);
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

}  // namespace funcol::detail
