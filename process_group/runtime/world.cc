#include "runtime/world.h"

#include "base/status.h"

namespace funcol::detail {

World::World(const std::shared_ptr<Engine>& started)
    : engine(started.get(), [running = started](Engine* /*same*/) mutable {
        std::exchange(running, nullptr)->shut_down();
      }) {}

World::~World() {
  if (queue_ != nullptr) queue_->shut_down();
}

std::shared_ptr<World> World::renewed() const {
  std::shared_ptr<World> world(new World);
  world->engine = engine;
  world->device = device;
  world->host_only = host_only;
  world->dry_run = dry_run;
  world->allocator = allocator;
  world->store_server = store_server;
  return world;
}

absl::StatusOr<DeviceQueue*> World::device_queue_for(Device gpu) {
  if (device_queue() == nullptr) {
    if (host_only) return invalid("the backends shm and gloo cannot work on ", gpu);
    const std::lock_guard lock(mutex_);
    if (queue_ == nullptr) {
      FUNCOL_ASSIGN_OR_RETURN(queue_,
                              start_device_queue(gpu, engine->shared_from_this(), allocator));
      queue_device_ = gpu;
      started_queue_.store(queue_.get(), std::memory_order_release);
    }
  }
  if (gpu != queue_device_) return invalid("this rank works on ", queue_device_, ", not on ", gpu);
  return queue_.get();
}

}  // namespace funcol::detail
