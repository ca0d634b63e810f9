#include "runtime/world_scope.h"

#include "base/hash.h"
#include "base/lists.h"
#include "base/status.h"
#include "diagnostics/failure_messages.h"
#include "runtime/world.h"

namespace funcol::detail {
namespace {

constexpr uint64_t kWorldScopeKey = Hash().add_all(std::string_view("world scope")).value();

}  // namespace

absl::StatusOr<std::shared_ptr<WorldScope>> WorldScope::join(std::shared_ptr<Engine> engine) {
  Backend& backend = engine->backend();
  FUNCOL_ASSIGN_OR_RETURN(
      std::unique_ptr<Membership> membership,
      backend.join(kWorldScopeKey, kWorldScopeKey, all_ranks(backend.size()), backend.rank()));
  return std::make_shared<WorldScope>(std::move(engine), std::move(membership));
}

void WorldScope::add_device_user(std::weak_ptr<World> world) {
  const std::lock_guard lock(mutex_);
  std::erase_if(device_users_, [](const std::weak_ptr<World>& user) { return user.expired(); });
  device_users_.push_back(std::move(world));
}

void WorldScope::abort(std::string_view reason) {
  const absl::Status cause = aborted(engine_->backend().rank(), kWorldScopeKey, "the world", reason,
                                     engine_->rank_error().current());
  if (!membership_->failure_announced()) membership_->announce_failure(cause);
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<World>> users = std::exchange(device_users_, {});
  lock.unlock();
  // A GPU's calls launch in one order, so this world's queue cannot go on beside the next world's.
  for (const std::weak_ptr<World>& user : users) {
    if (const std::shared_ptr<World> world = user.lock()) world->device_queue()->abort(cause);
  }
}

}  // namespace funcol::detail
