#pragma once

#include <memory>
#include <utility>

#include "funcol/process_group/allocator.h"
#include "funcol/process_group/device.h"
#include "runtime/engine.h"

namespace funcol::detail {

// What all the groups of one `init` share on this rank.
struct World {
  explicit World(std::shared_ptr<Engine> started) : engine(std::move(started)) {}
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() { engine->shut_down(); }

  std::shared_ptr<Engine> engine;
  Device device;
  std::shared_ptr<Allocator> allocator;
  // On the rank that serves the store, which must outlive the other ranks' start-up.
  std::shared_ptr<const void> store_server;
};

}  // namespace funcol::detail
