#pragma once

#include <memory>

#include "funcol/process_group/detail/work_access.h"
#include "runtime/engine.h"

namespace funcol::detail {

// What a Work keeps alive, and the engine that a thread drives while it waits for that Work.
class KeepAlive {
 public:
  explicit KeepAlive(Engine& engine) : engine_(engine) {}
  KeepAlive(const KeepAlive&) = delete;
  KeepAlive& operator=(const KeepAlive&) = delete;
  virtual ~KeepAlive() = default;

  Engine& engine() const { return engine_; }

  // Wakes the engine's sleepers once `completion` is ready, whichever engine finishes it.
  void wake_after(Completion& completion) const {
    if (engine_.inherited()) return;
    completion.on_ready([weak = engine_.weak_from_this()] {
      if (const std::shared_ptr<Engine> engine = weak.lock()) engine->wake();
    });
  }

 private:
  Engine& engine_;
};

// For any use of a group in a child of the process that made it.
absl::Status inherited_through_fork();

}  // namespace funcol::detail
