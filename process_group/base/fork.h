#pragma once

#include <atomic>

namespace funcol::detail {

// Tells an object that it was inherited through fork. Its threads are gone then, its locks may be
// held for ever, and its shared memory is still the parent's, so the child must leave it alone.
class ForkGuard {
 public:
  ForkGuard();

  bool inherited() const { return born_in_ != generation_.load(std::memory_order_relaxed); }

 private:
  // Changes only in a new child, which has one thread, so it needs no ordering.
  static inline std::atomic<unsigned> generation_{0};

  unsigned born_in_;
};

// While it lives, a forked child closes its copy of a descriptor. Only the first 64 are closed.
class ClosedOnFork {
 public:
  explicit ClosedOnFork(int descriptor);
  ClosedOnFork(const ClosedOnFork&) = delete;
  ClosedOnFork& operator=(const ClosedOnFork&) = delete;
  ~ClosedOnFork();

 private:
  std::atomic<int>* place_ = nullptr;
};

// This process's one T, made anew after a fork. It is never destroyed, since background threads and
// static tensors may outlive main.
template <class T>
T& process_local() {
  struct Instance {
    ForkGuard guard;
    T value;
    const Instance* inherited = nullptr;  // Keeps leak checkers quiet in a child.
  };
  // Release and acquire publish the instance's construction.
  static std::atomic<Instance*> current{nullptr};
  Instance* seen = current.load(std::memory_order_acquire);
  if (seen != nullptr && !seen->guard.inherited()) [[likely]] {
    return seen->value;
  }
  auto* made = new Instance;
  made->inherited = seen;
  if (current.compare_exchange_strong(seen, made, std::memory_order_acq_rel)) return made->value;
  delete made;
  return seen->value;
}

}  // namespace funcol::detail
