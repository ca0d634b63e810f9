// What a process says as it exits about calls whose outcome nobody has collected. A program that
// calls `exit`, or leaks a group, destroys neither its futures nor its groups.
#include <absl/time/clock.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/deadline.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/status.h"
#include "runtime/engine.h"
#include "runtime/uncollected_errors.h"

namespace funcol::detail {
namespace {

struct StartedEngines {
  std::mutex mutex;
  std::vector<std::weak_ptr<Engine>> all;
};

std::vector<std::shared_ptr<Engine>> live_engines() {
  auto& started = process_local<StartedEngines>();
  const std::lock_guard lock(started.mutex);
  std::vector<std::shared_ptr<Engine>> live;
  for (const std::weak_ptr<Engine>& weak : started.all) {
    if (std::shared_ptr<Engine> engine = weak.lock()) live.push_back(std::move(engine));
  }
  return live;
}

// Lets the progress threads finish pending calls, or find out what is wrong with them. Runs
// before the statics that were made before `init` are destroyed, since continuations may use them.
void await_pending_calls() {
  const Deadline deadline(absl::Seconds(1));
  for (const std::shared_ptr<Engine>& engine : live_engines()) {
    while (engine->in_progress() && !deadline.passed()) absl::SleepFor(absl::Milliseconds(1));
  }
}

// Runs after the program's static destructors, which may still drain groups and collect errors.
[[gnu::destructor]] void report_what_is_left() {
  for (const std::shared_ptr<Engine>& engine : live_engines()) {
    const std::string call = engine->describe_pending_call();
    if (call.empty()) continue;
    log_always(engine->backend().rank(), text("the process exits before the end of ", call));
  }
  report_held_errors();
}

}  // namespace

void Engine::report_at_exit() {
  [[maybe_unused]] static const int registered = std::atexit(await_pending_calls);
  auto& started = process_local<StartedEngines>();
  const std::lock_guard lock(started.mutex);
  std::erase_if(started.all, [](const std::weak_ptr<Engine>& weak) { return weak.expired(); });
  started.all.push_back(weak_from_this());
}

}  // namespace funcol::detail
