#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace funcol::detail {

// Detects that the object containing the guard was inherited through fork. The child must leave
// such an object alone: its threads are gone, its locks may be held for ever, and its shared memory
// is still the parent's.
class ForkGuard {
 public:
  ForkGuard();

  bool inherited() const { return created_in_ != generation_.load(std::memory_order_relaxed); }

 private:
  // Relaxed: changes only in a new child, which has one thread.
  static inline std::atomic<unsigned> generation_{0};

  unsigned created_in_;
};

// As std::make_shared, but a forked child leaks the object and does not destroy it.
template <class T, class... Arguments>
std::shared_ptr<T> make_leaked_on_fork(Arguments&&... arguments) {
  const auto deleter = [guard = ForkGuard()](T* object) {
    if (!guard.inherited()) delete object;
  };
  return {new T(std::forward<Arguments>(arguments)...), deleter};
}

// While this object exists, a forked child closes its copy of `descriptor`. At most 64 descriptors
// are covered at a time.
class ClosedOnFork {
 public:
  explicit ClosedOnFork(int descriptor);
  ClosedOnFork(const ClosedOnFork&) = delete;
  ClosedOnFork& operator=(const ClosedOnFork&) = delete;
  ~ClosedOnFork();

 private:
  std::atomic<int>* place_ = nullptr;
};

// A singleton T that is constructed anew after a fork. It is never destroyed, since background
// threads and static tensors may outlive main.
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
