#include "control.h"

#include <cstdio>
#include <utility>

#include "communicator.h"

namespace funcol::simulator {
namespace {

void check_for_leaks(std::string_view occasion) {
  this_thread().call = occasion;
  discard_open_groups();
  discard_leaked_communicators();
}

void check_at_exit() {
  const std::lock_guard lock(machine().mutex);
  machine().exiting = true;
  machine().modes.collect_violations = false;
  for (const std::string& report : machine().violations) {
    std::fprintf(stderr, "funcol simulator: never collected: %s\n", report.c_str());
  }
  if (!machine().violations.empty()) std::abort();
  this_thread().call = "exit";
  if (machine().teardowns > 0) violation(Rule::kLifeCycle, "a thread is inside NCCL's teardown");
  check_for_leaks("exit");
}

class Control final : public test::Simulator {
 public:
  test::SimulatorCounters counters(int device) override {
    const std::lock_guard lock(machine().mutex);
    test::SimulatorCounters counters = device_at(device).counters;
    counters.bytes_in_use = static_cast<int64_t>(device_at(device).bytes_in_use);
    return counters;
  }

  int group_depth() override {
    const std::lock_guard lock(machine().mutex);
    return simulator::group_depth();
  }

  test::SimulatorModes modes() override {
    const std::lock_guard lock(machine().mutex);
    return machine().modes;
  }

  void set_modes(const test::SimulatorModes& modes) override {
    const std::lock_guard lock(machine().mutex);
    machine().modes = modes;
    note_change();
  }

  std::vector<std::string> take_violations() override {
    const std::lock_guard lock(machine().mutex);
    return std::exchange(machine().violations, {});
  }

  void fail_call(int device, const std::string& function, int nth, int result) override {
    const std::lock_guard lock(machine().mutex);
    machine().injections.push_back({device, function, nth, result});
  }

  void hold_calls(int device, const std::string& prefix) override {
    const std::lock_guard lock(machine().mutex);
    device_at(device).held_prefixes.push_back(prefix);
  }

  void release_calls(int device) override {
    const std::lock_guard lock(machine().mutex);
    device_at(device).held_prefixes.clear();
    machine().released.notify_all();
  }

  int64_t calls_made() override {
    const std::lock_guard lock(machine().mutex);
    return machine().calls_made;
  }

  void log_calls(std::vector<std::string>* names) override { this_thread().log = names; }

  void before_call(int64_t nth, void (*hook)()) override {
    const std::lock_guard lock(machine().mutex);
    machine().hooked_call = machine().calls_made + nth;
    machine().hook = hook;
  }

  void raise_async_error(int device, int result) override {
    const std::lock_guard lock(machine().mutex);
    fail_communicators(device, static_cast<ncclResult_t>(result));
  }

  void silence(int device) override {
    const std::lock_guard lock(machine().mutex);
    device_at(device).silent = true;
  }

  void fault(int device) override {
    const std::lock_guard lock(machine().mutex);
    device_at(device).faulted = true;
    note_change();
  }

  void reset() override {
    const std::lock_guard lock(machine().mutex);
    check_for_leaks("reset");
    settle();
    for (Device& device : machine().devices) {
      device.counters = {.live_communicators = device.counters.live_communicators,
                         .held_calls = device.counters.held_calls};
      device.held_prefixes.clear();
      device.faulted = false;
      device.silent = false;
    }
    machine().released.notify_all();
    machine().injections.clear();
    machine().modes = modes_from_environment();
  }
};

}  // namespace

void watch_exit() { std::atexit(check_at_exit); }

extern "C" test::Simulator* funcol_simulator() { return &forever<Control>(); }

}  // namespace funcol::simulator
