#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "transport/backend.h"

namespace funcol::detail {

class Engine;
class World;

// A membership of all ranks that every group of a world watches, as a mesh's groups watch their
// AbortScope. An abort thus also reaches a rank that waits in a group which this rank has not
// joined. Any thread may call it.
class WorldScope {
 public:
  static absl::StatusOr<std::shared_ptr<WorldScope>> join(std::shared_ptr<Engine> engine);
  WorldScope(std::shared_ptr<Engine> engine, std::unique_ptr<Membership> membership)
      : engine_(std::move(engine)), membership_(std::move(membership)) {}

  const GroupControl& control() const { return *membership_; }
  // For a World that has started a queue for its GPU.
  void add_device_user(std::weak_ptr<World> world);
  // Fails all groups on all ranks, and aborts this rank's communicators on its GPU.
  void abort(std::string_view reason);

 private:
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Membership> membership_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<World>> device_users_;
};

}  // namespace funcol::detail
