#include "base/exit_wait.h"

#include <atomic>
#include <cstdlib>

namespace funcol::detail {
namespace {

// Sequentially consistent, so that of a racing `set` and `renew`, one registers after the other's
// handler.
std::atomic<ExitWait> exit_wait{nullptr};

}  // namespace

void set_exit_wait(ExitWait wait) {
  if (exit_wait.exchange(wait) == nullptr) renew_exit_wait();
}

void renew_exit_wait() {
  if (exit_wait.load() == nullptr) return;
  on_exit([](int status, void* /*unused*/) { exit_wait.load()(status); }, nullptr);
}

}  // namespace funcol::detail
