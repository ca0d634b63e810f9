// State shared by all parts of the simulator. One mutex guards everything: enter() locks it, and
// other functions expect it to be held.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "control.h"

namespace funcol::simulator {

// State is never destroyed, since our threads and the program's may outlive static destructors.
template <class State>
State& forever() {
  static auto* const state = new State;
  return *state;
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::string joined;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part> || std::is_enum_v<Part>) {
      joined += std::to_string(part);
    } else {
      joined += part;
    }
  };
  (append(parts), ...);
  return joined;
}

// An integer from the environment.
int64_t setting(const char* variable, int64_t otherwise);
test::SimulatorModes modes_from_environment();

struct Stream;

struct Device {
  test::SimulatorCounters counters;
  bool faulted = false;
  bool silent = false;
  // A thread is launching NCCL work.
  bool launching = false;
  // The stream whose NCCL kernel holds the device, when only one may.
  const Stream* nccl_kernel = nullptr;
  size_t bytes_in_use = 0;
  std::vector<std::string> held_prefixes;
};

struct Injection {
  int device;
  std::string function;
  int calls_left;
  int result;
};

struct Machine {
  std::mutex mutex;
  const int64_t seed = setting("FUNCOL_SIM_SEED", 1);
  const size_t device_bytes = setting("FUNCOL_SIM_MEMORY_MIB", 4096) << 20;
  const int64_t deadlock_ms = setting("FUNCOL_SIM_DEADLOCK_MS", 5000);
  std::vector<Device> devices = std::vector<Device>(setting("FUNCOL_SIM_DEVICES", 4));
  test::SimulatorModes modes = modes_from_environment();
  std::vector<Injection> injections;
  std::condition_variable_any released;
  int64_t calls_made = 0;
  int64_t hooked_call = 0;
  void (*hook)() = nullptr;
  // How many threads are ending a communicator. The process must not exit before they finish.
  int teardowns = 0;
  std::vector<std::string> violations;
  uint64_t random_state = seed;
  uint64_t last_id = 0;
  bool initialized = false;
  bool exiting = false;
};

inline Machine& machine() { return forever<Machine>(); }
inline Device& device_at(int device) { return machine().devices.at(device); }
inline uint64_t new_id() { return ++machine().last_id; }
uint64_t random_below(uint64_t bound);

template <class T>
void shuffle(std::vector<T>& items) {
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[random_below(left)]);
  }
}

// Has no destructor, so that a program's thread-local destructors can still make calls.
struct ThreadState {
  uint64_t id = 0;
  // The current context's device, or -1.
  int device = -1;
  // A CUstreamCaptureMode.
  int capture_mode = 0;
  bool in_callback = false;
  // The call being made, or the call that enqueued the work being run.
  std::string_view call;
  bool injection_checked = false;
  std::vector<std::string>* log = nullptr;
};

ThreadState& this_thread();

// The rules, numbered as in docs/dev/testing.md.
enum class Rule {
  kRace = 2,
  kMemory = 3,
  kContext = 4,
  kStreamsAndEvents = 5,
  kCollectives = 6,
  kMessages = 7,
  kGroups = 8,
  kDeadlock = 9,
  kConnections = 10,
  kInProgress = 11,
  kThreads = 12,
  kLifeCycle = 14,
  kArithmetic = 15,
  kCapture = 16,
  kVersion = 18,
};

// Thrown to end the current call with this CUresult or ncclResult_t.
struct Refusal {
  int result;
};

// Aborts the process, unless violations are being collected.
void violation(Rule rule, const std::string& what);
// Reports a violation and ends the call with `result`, or by default with CUDA's or NCCL's
// "invalid" result.
[[noreturn]] void refuse(Rule rule, const std::string& what, int result = 0);

// Blocks or fails the current call if a test has asked for that. Only the first device that a call
// names counts.
void inject_failure(int device);

void count_call();
void begin_call(const char* name);
// From now on, exit checks for leaks and forbids further calls.
void watch_exit();

// Runs the body of an exported function. The body returns the result, or void for success.
template <class Body>
int enter(const char* name, const Body& body) {
  const std::lock_guard lock(machine().mutex);
  try {
    begin_call(name);
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return 0;
    } else {
      return body();
    }
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

template <class Handle>
Handle to_handle(uintptr_t number) {
  return reinterpret_cast<Handle>(number);  // NOLINT(performance-no-int-to-ptr)
}

// Handles are numbers that are never reused, so that a stale handle is always detected.
template <class Handle, class Object>
struct Handles {
  Handle add(std::shared_ptr<Object> object) {
    const auto handle = to_handle<Handle>(new_id() << 8);
    live.emplace(handle, std::move(object));
    return handle;
  }
  std::shared_ptr<Object> at(Handle handle, Rule rule, std::string_view noun) const {
    const auto found = live.find(handle);
    if (found == live.end()) refuse(rule, text("the ", noun, " was destroyed, or never made"));
    return found->second;
  }

  std::unordered_map<Handle, std::shared_ptr<Object>> live;
};

}  // namespace funcol::simulator
