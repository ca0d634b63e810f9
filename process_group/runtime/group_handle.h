// What the public handles, ProcessGroup and Work, point to.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <utility>
#include <vector>

#include "funcol/process_group/detail/work_access.h"
#include "funcol/process_group/process_group.h"
#include "runtime/communicator.h"
#include "runtime/engine.h"

namespace funcol::detail {

// What a Work keeps alive: one group, as a GroupHandle, or the groups of several inputs. A thread
// that waits for the Work drives only `engine`; other engines have their own progress threads.
class KeepAlive {
 public:
  using Groups = std::vector<std::shared_ptr<const KeepAlive>>;

  explicit KeepAlive(Engine& engine, Groups groups = {})
      : engine_(engine), groups_(std::move(groups)) {}
  KeepAlive(const KeepAlive&) = delete;
  KeepAlive& operator=(const KeepAlive&) = delete;

  Engine& engine() const { return engine_; }
  // Empty for a GroupHandle, and otherwise distinct GroupHandles.
  const Groups& groups() const { return groups_; }

  // Wakes the engine's sleepers once `completion` is ready, whichever engine finishes it.
  void wake_after(Completion& completion) const {
    if (engine_.inherited()) return;
    completion.on_ready([weak = engine_.weak_from_this()] {
      if (const std::shared_ptr<Engine> engine = weak.lock()) engine->wake();
    });
  }

 private:
  Engine& engine_;
  Groups groups_;
};

// Shared by a group's handles and by its Work. Queued operations hold no share, so the last share
// is always the user's.
class GroupHandle final : public KeepAlive {
 public:
  explicit GroupHandle(std::unique_ptr<Communicator> communicator)
      : KeepAlive(communicator->engine()), communicator_(std::move(communicator)) {}
  ~GroupHandle();

  Communicator& communicator() const { return *communicator_; }

 private:
  std::unique_ptr<Communicator> communicator_;
};

struct GroupAccess {
  // As Communicator's constructor, after joining the group in the backend.
  static absl::StatusOr<ProcessGroup> join(std::shared_ptr<World> world, GroupSpec spec,
                                           std::shared_ptr<Membership> scope = nullptr);
  static const std::shared_ptr<const GroupHandle>& handle(const ProcessGroup& group) {
    return group.handle_;
  }
};

inline Communicator& communicator_of(const ProcessGroup& group) {
  return GroupAccess::handle(group)->communicator();
}

// Starts an engine on `backend`, and returns the group of all ranks.
absl::StatusOr<ProcessGroup> start_world(std::unique_ptr<Backend> backend, WorldConfig config,
                                         absl::Duration timeout);

// For any use of a group in a child of the process that made it.
absl::Status inherited_through_fork();

}  // namespace funcol::detail
