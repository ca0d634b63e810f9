#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/device.h"
#include "runtime/device_queue.h"
#include "runtime/engine.h"

namespace funcol::detail {

class WorldScope;

// Fixed before the world's first group is made.
struct WorldConfig {
  // Set by `start_world`. The engine shuts down with the last world that shares it.
  std::shared_ptr<Engine> engine = nullptr;
  // Set by `start_world`, except in a dry run.
  std::shared_ptr<WorldScope> scope = nullptr;
  // A GPU if the ranks set up their groups for it as they make them.
  Device device = {};
  bool host_only = false;
  // The other ranks are stand-ins: no data is read or written.
  bool dry_run = false;
  std::shared_ptr<Allocator> allocator = nullptr;
  // Set on the rank that serves the store, which must outlive the other ranks' start-up.
  std::shared_ptr<const void> store_server = nullptr;
};

// What all the groups of one `init` share on this rank.
class World : public WorldConfig, public std::enable_shared_from_this<World> {
 public:
  explicit World(WorldConfig config) : WorldConfig(std::move(config)) {}
  ~World() {
    if (queue_ != nullptr) queue_->shut_down();
  }

  // A copy with no queue for the GPU yet, since an aborted queue stays aborted.
  std::shared_ptr<World> renewed() const { return std::make_shared<World>(WorldConfig(*this)); }

  // Null until a call has needed the queue.
  DeviceQueue* device_queue() const { return started_queue_.load(std::memory_order_acquire); }
  // Starts the queue if need be. A rank works on one GPU.
  absl::StatusOr<DeviceQueue*> device_queue_for(Device gpu);

 private:
  std::mutex mutex_;
  std::shared_ptr<DeviceQueue> queue_;
  Device queue_device_;
  // Releases `queue_` and `queue_device_`.
  std::atomic<DeviceQueue*> started_queue_{nullptr};
};

}  // namespace funcol::detail
