#include "runtime/world.h"

#include "base/status.h"
#include "runtime/world_scope.h"

namespace funcol::detail {

absl::StatusOr<DeviceQueue*> World::device_queue_for(Device gpu) {
  if (device_queue() == nullptr) {
    if (host_only) return invalid("the backends shm and net cannot work on ", gpu);
    const std::lock_guard lock(mutex_);
    if (queue_ == nullptr) {
      FUNCOL_ASSIGN_OR_RETURN(queue_,
                              start_device_queue(gpu, engine->shared_from_this(), allocator));
      queue_device_ = gpu;
      started_queue_.store(queue_.get(), std::memory_order_release);
      if (scope != nullptr) scope->add_device_user(weak_from_this());
    }
  }
  if (gpu != queue_device_) return invalid("this rank works on ", queue_device_, ", not on ", gpu);
  return queue_.get();
}

}  // namespace funcol::detail
