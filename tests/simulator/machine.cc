#include "machine.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

namespace funcol::simulator {
namespace {

[[noreturn]] void reject_setting(const char* variable, const char* expected) {
  std::fprintf(stderr, "funcol simulator: %s must be %s\n", variable, expected);
  std::abort();
}

test::SimulatorModes::Finish finish_from_environment() {
  using Finish = test::SimulatorModes::Finish;
  const char* value = std::getenv("FUNCOL_SIM_FINISH");
  const std::string_view name = value == nullptr || *value == '\0' ? "either" : value;
  if (name == "either") return Finish::kEither;
  if (name == "late") return Finish::kLate;
  if (name == "early") return Finish::kEarly;
  reject_setting("FUNCOL_SIM_FINISH", "either, late or early");
}

void wait_while_held(int device_index, std::string_view call) {
  if (device_index < 0) return;
  Device& device = device_at(device_index);
  const auto holds = [&](const std::string& prefix) { return call.starts_with(prefix); };
  ++device.counters.held_calls;
  machine().released.wait(machine().mutex,
                          [&] { return std::ranges::none_of(device.held_prefixes, holds); });
  --device.counters.held_calls;
}

}  // namespace

int64_t setting(const char* variable, int64_t otherwise) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return otherwise;
  const char* end = value + std::string_view(value).size();
  int64_t number = -1;
  if (std::from_chars(value, end, number).ptr != end || number < 0) {
    reject_setting(variable, "a whole number");
  }
  return number;
}

test::SimulatorModes modes_from_environment() {
  return {.finish = finish_from_environment(),
          .one_kernel_per_device = setting("FUNCOL_SIM_ONE_KERNEL", 0) != 0,
          .hang_like_hardware = setting("FUNCOL_SIM_HANG", 0) != 0};
}

uint64_t random_below(uint64_t bound) {
  // A linear congruential generator, whose high bits are the good ones.
  uint64_t& state = machine().random_state;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (state >> 33) % bound;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void violation(Rule rule, const std::string& what) {
  std::string report = text("rule ", static_cast<int>(rule), ": ", this_thread().call, ": ", what);
  if (machine().modes.collect_violations) {
    machine().violations.push_back(std::move(report));
    return;
  }
  report = text("funcol simulator: ", report, " (FUNCOL_SIM_SEED=", machine().seed, ")\n");
  std::fputs(report.c_str(), stderr);
  std::abort();
}

void refuse(Rule rule, const std::string& what, int result) {
  constexpr int kCudaInvalidValue = 1;
  constexpr int kNcclInvalidUsage = 5;
  violation(rule, what);
  if (result != 0) throw Refusal{result};
  throw Refusal{this_thread().call.starts_with("nccl") ? kNcclInvalidUsage : kCudaInvalidValue};
}

void inject_failure(int device) {
  ThreadState& thread = this_thread();
  if (thread.injection_checked) return;
  thread.injection_checked = true;
  wait_while_held(device, thread.call);
  int result = 0;
  for (Injection& injection : machine().injections) {
    const bool applies =
        injection.function == thread.call && (injection.device < 0 || injection.device == device);
    if (applies && --injection.calls_left == 0) result = injection.result;
  }
  if (result != 0) throw Refusal{result};
}

void count_call() {
  if (++machine().calls_made == machine().hooked_call) machine().hook();
}

void begin_call(const char* name) {
  ThreadState& thread = this_thread();
  if (thread.id == 0) thread.id = new_id();
  const std::string_view versioned = name;
  thread.call = versioned.substr(0, versioned.find('_'));
  thread.injection_checked = false;
  if (thread.log != nullptr) thread.log->emplace_back(thread.call);
  count_call();
  if (thread.in_callback) refuse(Rule::kCapture, "called from a host function or a destructor");
  if (machine().exiting) refuse(Rule::kLifeCycle, "called after exit began");
}

}  // namespace funcol::simulator
