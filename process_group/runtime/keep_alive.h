#pragma once

#include <absl/types/span.h>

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

// As continue_after, for a `result` that needs nothing more once `inputs` have succeeded.
Work after_all(absl::Span<const Work> inputs, std::unique_ptr<Completion> result);

// Work that ends as `source` does, on a stream too. `view` already has its value, which shares the
// tensors that `source` fills in. That value may hold groups: it goes with its last consumer.
Work present(const Work& source, std::unique_ptr<Completion> view);

// As Work::wait_for, but an error does not count as collected: the caller puts it in another
// future.
absl::Status wait_to_pass_on(const Work& work, absl::Duration limit = absl::InfiniteDuration());

// For any use of a group in a child of the process that made it.
absl::Status inherited_through_fork();

}  // namespace funcol::detail
