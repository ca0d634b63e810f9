// A test's handle on the simulator of CUDA and NCCL. Every call is thread-safe.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

namespace funcol::test {

// Calls made for one device since the last reset.
struct SimulatorCounters {
  // Collectives, sends and receives.
  int64_t nccl_calls = 0;
  // Outermost ncclGroupEnd calls that launched a collective, send or receive.
  int64_t nccl_groups = 0;
  // cuLaunchKernel.
  int64_t kernels = 0;
  // Copies in any direction, and memsets.
  int64_t copies = 0;
  int64_t allocations = 0;
  int64_t events_created = 0;
  int64_t event_queries = 0;
  // cuStreamSynchronize, cuMemFree, and copies to pageable host memory.
  int64_t host_synchronizations = 0;
  int64_t splits = 0;
  int64_t aborts = 0;
  int64_t live_communicators = 0;
  int64_t bytes_in_use = 0;
  // Threads that are waiting in `hold_calls`.
  int64_t held_calls = 0;
};

struct SimulatorModes {
  // Whether a rank's part of a collective waits for all ranks (late), or only for the ranks whose
  // data it reads (early).
  enum class Finish { kEither, kLate, kEarly };

  Finish finish = Finish::kEither;
  // A device runs one NCCL kernel at a time, and cuMemFree and ncclCommAbort wait for the device.
  bool one_kernel_per_device = false;
  // Calls that differ between ranks, and deadlocks, hang until an abort instead of being
  // violations.
  bool hang_like_hardware = false;
  // Violations are kept for take_violations() instead of aborting the process.
  bool collect_violations = false;
  // For communicators made from now on, as if NCCL_COMM_BLOCKING were 0.
  bool non_blocking = false;
};

class Simulator {
 public:
  // Null unless FUNCOL_CUDA_LIBRARY names the simulator.
  static Simulator* find() {
    const char* path = std::getenv("FUNCOL_CUDA_LIBRARY");
    if (path == nullptr || *path == '\0') return nullptr;
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void* entry = library == nullptr ? nullptr : dlsym(library, "funcol_simulator");
    return entry == nullptr ? nullptr : reinterpret_cast<Simulator* (*)()>(entry)();
  }

  virtual SimulatorCounters counters(int device) = 0;
  // The calling thread's ncclGroupStart calls that have not been ended.
  virtual int group_depth() = 0;

  virtual SimulatorModes modes() = 0;
  virtual void set_modes(const SimulatorModes& modes) = 0;
  // Each violation reads "rule N: call: what went wrong".
  virtual std::vector<std::string> take_violations() = 0;

  // The nth call from now (1 is the next) of `function` for `device`, or for any if that is -1,
  // returns `result`, a CUresult or ncclResult_t. Names have no version suffix: "cuMemAlloc".
  virtual void fail_call(int device, const std::string& function, int nth, int result) = 0;
  // The device's calls whose names start with `prefix` block until `release_calls` or a reset. The
  // prefix "cu" mimics another thread holding the context's lock.
  virtual void hold_calls(int device, const std::string& prefix) = 0;
  virtual void release_calls(int device) = 0;
  // How many calls of any function this process has made.
  virtual int64_t calls_made() = 0;
  // Appends the name of each of this thread's later calls to `names`, until that is set to null.
  virtual void log_calls(std::vector<std::string>* names) = 0;
  // The thread that makes the nth call from now, of any function, first runs `hook`. The hook must
  // not call the simulator.
  virtual void before_call(int64_t nth, void (*hook)()) = 0;
  // The device's communicators report this ncclResult_t when polled, and their work never ends.
  virtual void raise_async_error(int device, int result) = 0;
  // The device's NCCL calls are accepted, but its peers never hear of them.
  virtual void silence(int device) = 0;
  // As after an illegal address: the device's work is dropped, and its calls fail until a reset.
  virtual void fault(int device) = 0;

  // Lets runnable work finish, then ends every injected failure, zeroes the counters and restores
  // the environment's modes. A communicator still alive is a violation, and is aborted. Memory,
  // streams, events and uncollected violations stay.
  virtual void reset() = 0;

 protected:
  ~Simulator() = default;
};

}  // namespace funcol::test
