// Raw CUDA and NCCL calls for the simulator's own tests.
#pragma once

#include <chrono>
#include <future>
#include <stdexcept>
#include <thread>
#include <utility>

#include "control.h"
#include "nccl/nccl_api.h"
#include "support/catch.h"

#define REQUIRE_SUCCESS(call) REQUIRE(static_cast<int>(call) == 0)

namespace funcol::test {

inline const detail::nccl::CudaApi& cuda() { return *detail::nccl::CudaApi::load().value(); }
inline const detail::nccl::NcclApi& nccl() { return *detail::nccl::NcclApi::load().value(); }

// Throws unless a CUresult or ncclResult_t is success. Unlike REQUIRE, safe on any thread.
inline void must(int result) {
  if (result != 0) throw std::runtime_error("a call returned " + std::to_string(result));
}

template <class Condition>
bool eventually(const Condition& condition) {
  for (int tries = 0; tries < 30000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

inline void use_device(int device) {
  CUcontext context = nullptr;
  must(cuda().cuDevicePrimaryCtxRetain(&context, device));
  must(cuda().cuCtxSetCurrent(context));
}

inline CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  must(cuda().cuStreamCreateWithPriority(&stream, flags, 0));
  return stream;
}

// Each round trip gives all runnable work a chance, and orders nothing.
inline void let_work_run() {
  CUstream idle = new_stream();
  for (int trip = 0; trip < 200; ++trip) must(cuda().cuStreamSynchronize(idle));
  must(cuda().cuStreamDestroy(idle));
}

inline CUdeviceptr new_memory(size_t bytes = 256) {
  CUdeviceptr address = 0;
  must(cuda().cuMemAlloc(&address, bytes));
  return address;
}

inline void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline CUevent record(CUstream stream) {
  CUevent event = nullptr;
  must(cuda().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  must(cuda().cuEventRecord(event, stream));
  return event;
}

template <class T>
CUdeviceptr upload(const std::vector<T>& values, CUstream stream) {
  const CUdeviceptr address = new_memory(values.size() * sizeof(T));
  must(cuda().cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(T), stream));
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, size_t count, CUstream stream) {
  std::vector<T> values(count);
  must(cuda().cuMemcpyDtoHAsync(values.data(), address, count * sizeof(T), stream));
  return values;
}

// Blocks a stream until the gate is opened or destroyed.
class Gate {
 public:
  explicit Gate(CUstream stream) {
    const auto wait = [](void* opened) {
      std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(opened))->wait();
    };
    must(cuda().cuLaunchHostFunc(stream, wait, new std::future<void>(opener_.get_future())));
  }
  void open() { opener_.set_value(); }

 private:
  std::promise<void> opener_;
};

// A fixture that collects violations. A violation that a test does not take fails the next test, or
// else the exit.
class Rig {
 public:
  Rig() {
    REQUIRE(Simulator::find() != nullptr);
    set_modes({});
    use_device(0);
    expect_no_violation();
  }
  ~Rig() { simulator().reset(); }

  static Simulator& simulator() { return *Simulator::find(); }

  static void set_modes(SimulatorModes modes) {
    modes.collect_violations = true;
    simulator().set_modes(modes);
  }

  // Waits for violations, and checks that the first breaks `rule` and contains `words`.
  static void expect_violation(int rule, std::string_view words) {
    std::vector<std::string> found;
    REQUIRE(eventually([&] { return !(found = simulator().take_violations()).empty(); }));
    INFO(found.front());
    CHECK(found.front().starts_with("rule " + std::to_string(rule) + ":"));
    CHECK(contains(found.front(), words));
  }

  static void expect_no_violation() {
    const std::vector<std::string> found = simulator().take_violations();
    CAPTURE(found);
    CHECK(found.empty());
  }
};

}  // namespace funcol::test
