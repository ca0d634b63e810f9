// The simulator's CUDA: correct programs pass, and each kind of mistake is caught.
#include <atomic>
#include <csignal>

#include "nccl/kernel_parameters.h"
#include "rig.h"
#include "support/subprocess.h"

namespace funcol::test {
namespace {

using detail::nccl::CopyParameters;
using detail::nccl::FoldParameters;
using Bytes = std::vector<uint8_t>;
using Ints = std::vector<int32_t>;

struct TwoStreams : Rig {
  void fill(CUstream stream, uint8_t value = 1) const {
    must(cuda().cuMemsetD8Async(memory, value, 256, stream));
  }
  void finish() const {
    must(cuda().cuStreamSynchronize(first));
    must(cuda().cuStreamSynchronize(second));
  }

  CUstream first = new_stream();
  CUstream second = new_stream();
  CUdeviceptr memory = new_memory(256);
};

void launch(const char* name, void* parameters, CUstream stream) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  must(cuda().cuModuleLoadData(&module, ""));
  must(cuda().cuModuleGetFunction(&function, module, name));
  must(cuda().cuLaunchKernel(function, 2, 1, 1, detail::nccl::kBlockThreads, 1, 1, 0, stream,
                             &parameters, nullptr));
}

// Copies four adjacent int32 to every other place.
void spread(CUdeviceptr source, CUdeviceptr target, CUstream stream) {
  CopyParameters copy{4, {source}, {target}};
  copy.source.add_axis(4, 4);
  copy.target.add_axis(4, 8);
  launch(detail::nccl::kCopyKernel, &copy, stream);
}

ProcessResult run_alone(const char* test, const ProcessOptions& options = {}) {
  return run_process({"/proc/self/exe", test}, options);
}

TEST_CASE_METHOD(TwoStreams, "work runs late, and a gate holds up its own stream alone") {
  Gate gate(first);
  fill(first, 7);
  CUevent filled = record(first);
  CHECK(download<uint8_t>(new_memory(), 2, second) == Bytes{0xfd, 0xfd});
  CHECK(cuda().cuEventQuery(filled) == CUDA_ERROR_NOT_READY);
  gate.open();
  CHECK(download<uint8_t>(memory, 2, first) == Bytes{7, 7});
}

TEST_CASE_METHOD(TwoStreams, "unordered streams run in either order") {
  bool seen[2] = {};
  for (int round = 0; round < 200 && !(seen[0] && seen[1]); ++round) {
    CUstream gated = new_stream();
    Gate gate(gated);
    CUevent opened = record(gated);
    for (CUstream stream : {first, second}) {
      must(cuda().cuStreamWaitEvent(stream, opened, 0));
      fill(stream, stream == first ? 0 : 1);
    }
    gate.open();
    finish();
    expect_violation(2, "cuMemsetD8Async");
    seen[download<uint8_t>(memory, 1, first).front()] = true;
  }
  CHECK((seen[0] && seen[1]));
}

TEST_CASE_METHOD(TwoStreams, "events and the host order accesses") {
  fill(first);
  SECTION("a wait") { REQUIRE_SUCCESS(cuda().cuStreamWaitEvent(second, record(first), 0)); }
  SECTION("a synchronisation") { REQUIRE_SUCCESS(cuda().cuStreamSynchronize(first)); }
  SECTION("a query") {
    CUevent event = record(first);
    REQUIRE(eventually([&] { return cuda().cuEventQuery(event) == CUDA_SUCCESS; }));
  }
  fill(second);
  finish();
  must(cuda().cuMemFree(memory));
  expect_no_violation();
}

TEST_CASE_METHOD(TwoStreams, "an access that merely happens to come later is a race") {
  CUevent too_early = record(first);
  fill(first);
  let_work_run();
  SECTION("a read") {
    REQUIRE_SUCCESS(cuda().cuStreamWaitEvent(second, too_early, 0));
    download<uint8_t>(memory, 1, second);
  }
  SECTION("a free") { REQUIRE_SUCCESS(cuda().cuMemFree(memory)); }
  expect_violation(2, "cuMemsetD8Async");
}

TEST_CASE_METHOD(TwoStreams, "the legacy stream is ordered with blocking streams only") {
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  for (CUstream stream : {blocking, CUstream{}, blocking}) fill(stream);
  must(cuda().cuStreamSynchronize(nullptr));
  expect_no_violation();
  fill(nullptr);
  fill(first);
  must(cuda().cuStreamSynchronize(nullptr));
  finish();
  expect_violation(2, "nothing orders");
}

TEST_CASE_METHOD(TwoStreams, "bad pointers are refused") {
  SECTION("past the end") {
    CHECK(cuda().cuMemsetD8Async(memory + 1, 0, 256, first) == CUDA_ERROR_INVALID_VALUE);
    expect_violation(3, "overrun");
  }
  SECTION("to the host") {
    cuda().cuMemcpyDtoDAsync(memory, reinterpret_cast<CUdeviceptr>(this), 1, first);
    expect_violation(3, "not to device memory");
  }
}

TEST_CASE_METHOD(TwoStreams, "memory freed under waiting work is noticed") {
  Gate gate(first);
  fill(first);
  must(cuda().cuMemFree(memory));
  gate.open();
  expect_violation(3, "freed");
}

TEST_CASE_METHOD(TwoStreams, "kernels run the library's bodies") {
  const CUdeviceptr source = upload<int32_t>({1, 2, 3, 4, 10, 20, 30, 40}, first);
  finish();
  // The two copies interleave without touching the same bytes.
  spread(source, memory, first);
  spread(source + 16, memory + 4, second);
  finish();
  CHECK(download<int32_t>(memory, 8, first) == Ints{1, 10, 2, 20, 3, 30, 4, 40});
  FoldParameters fold{source, 16, source, 4, 2, 2, DType::kInt32, ReduceOp::kSum};
  launch(detail::nccl::kFoldKernel, &fold, first);
  CHECK(download<int32_t>(source, 4, first) == Ints{11, 22, 33, 44});
  CHECK(simulator().counters(0).kernels == 3);
  expect_no_violation();
}

TEST_CASE_METHOD(TwoStreams, "kernels' accesses are checked") {
  const CUdeviceptr source = new_memory();
  SECTION("against other streams") {
    spread(source, memory, first);
    spread(source, memory + 24, second);
    expect_violation(2, "funcol_copy");
  }
  SECTION("against each other") {
    spread(memory, memory + 4, first);
    expect_violation(2, "threads");
  }
  SECTION("for bounds") {
    spread(source, memory + 232, first);
    expect_violation(3, "overrun");
  }
  SECTION("for alignment") {
    spread(source, memory + 2, first);
    expect_violation(3, "misaligned");
  }
  SECTION("for their device") {
    use_device(1);
    spread(source, new_memory(), new_stream());
    expect_violation(3, "memory of device 0");
  }
}

TEST_CASE_METHOD(TwoStreams, "contexts, streams and events are checked") {
  SECTION("a thread has its own context") {
    std::thread([&] { cuda().cuMemAlloc(&memory, 1); }).join();
    expect_violation(4, "no current context");
  }
  SECTION("the wrong context") {
    use_device(1);
    cuda().cuMemsetD8Async(memory, 0, 1, first);
    expect_violation(4, "device 1 is current");
  }
  SECTION("an event of another device") {
    CUevent event = record(first);
    use_device(1);
    cuda().cuEventRecord(event, new_stream());
    expect_violation(5, "different devices");
  }
  SECTION("an event never recorded") {
    CUevent event = nullptr;
    must(cuda().cuEventCreate(&event, 0));
    cuda().cuStreamWaitEvent(first, event, 0);
    expect_violation(5, "never recorded");
  }
  SECTION("a destroyed event") {
    CUevent event = record(first);
    must(cuda().cuEventDestroy(event));
    cuda().cuEventQuery(event);
    expect_violation(5, "event was destroyed");
  }
  SECTION("a destroyed stream") {
    must(cuda().cuStreamDestroy(first));
    cuda().cuStreamSynchronize(first);
    expect_violation(5, "stream was destroyed");
  }
  SECTION("a host function that calls CUDA") {
    must(cuda().cuLaunchHostFunc(first, [](void*) { cuda().cuStreamSynchronize({}); }, nullptr));
    expect_violation(16, "host function");
  }
}

TEST_CASE_METHOD(TwoStreams, "an injected failure hits one call on one device") {
  simulator().fail_call(1, "cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY);
  new_memory();
  use_device(1);
  for (const CUresult expected : {CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS}) {
    CHECK(cuda().cuMemAlloc(&memory, 1) == expected);
  }
  CHECK(simulator().counters(1).allocations == 2);
}

TEST_CASE_METHOD(TwoStreams, "a fault drops work and host functions, and lasts until a reset") {
  std::atomic<bool> ran = false;
  Gate gate(first);
  fill(first);
  const auto note = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  must(cuda().cuLaunchHostFunc(first, note, &ran));
  let_work_run();
  simulator().fault(0);
  gate.open();
  CHECK(cuda().cuStreamSynchronize(first) == CUDA_ERROR_ILLEGAL_ADDRESS);
  simulator().reset();
  CHECK(download<uint8_t>(memory, 1, first) == Bytes{0xfd});
  CHECK(!ran);
}

TEST_CASE_METHOD(TwoStreams, "a graph replays its branches, and keeps its user objects") {
  static std::atomic<bool> released;
  const CUdeviceptr copy = upload<uint8_t>({0}, first);
  must(cuda().cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
  must(cuda().cuStreamWaitEvent(second, record(first), 0));
  std::async(std::launch::async, [&] {
    use_device(0);
    must(cuda().cuMemcpyDtoDAsync(copy, memory, 1, second));
  }).get();
  must(cuda().cuStreamWaitEvent(first, record(second), 0));
  CUgraph graph = nullptr;
  must(cuda().cuStreamEndCapture(first, &graph));
  CUuserObject object = nullptr;
  must(cuda().cuUserObjectCreate(
      &object, nullptr, [](void*) { released = true; }, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  must(cuda().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = nullptr;
  must(cuda().cuGraphInstantiateWithFlags(&executable, graph, 0));
  must(cuda().cuGraphDestroy(graph));
  CHECK(download<uint8_t>(copy, 1, first) == Bytes{0});
  for (const uint8_t value : {3, 4}) {
    fill(first, value);
    must(cuda().cuGraphLaunch(executable, first));
    CHECK(download<uint8_t>(copy, 1, first) == Bytes{value});
  }
  Gate gate(first);
  must(cuda().cuGraphLaunch(executable, first));
  must(cuda().cuGraphExecDestroy(executable));
  let_work_run();
  CHECK(!released);
  gate.open();
  CHECK(eventually([] { return released.load(); }));
  must(cuda().cuMemFree(copy));
  expect_no_violation();
}

TEST_CASE_METHOD(TwoStreams, "mistakes break a capture") {
  CUevent older = record(second);
  finish();
  const auto query_from_thread = [&](CUstreamCaptureMode mode) {
    return std::async(std::launch::async,
                      [&] {
                        must(cuda().cuThreadExchangeStreamCaptureMode(&mode));
                        return cuda().cuEventQuery(older);
                      })
        .get();
  };
  must(cuda().cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(query_from_thread(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) == CUDA_SUCCESS);
  CUresult ending = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  SECTION("a watchdog in global mode") {
    CHECK(query_from_thread(CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);
  }
  SECTION("querying a captured event") {
    CHECK(cuda().cuEventQuery(record(first)) == CUDA_ERROR_CAPTURED_EVENT);
  }
  SECTION("waiting across the boundary") {
    CHECK(cuda().cuStreamWaitEvent(first, older, 0) == CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  SECTION("allocating") { CHECK(cuda().cuMemAlloc(&memory, 1) != CUDA_SUCCESS); }
  SECTION("synchronising") { CHECK(cuda().cuStreamSynchronize(first) != CUDA_SUCCESS); }
  SECTION("a fork left open") {
    REQUIRE_SUCCESS(cuda().cuStreamWaitEvent(second, record(first), 0));
    fill(second);
    ending = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  CUgraph graph = nullptr;
  CHECK(cuda().cuStreamEndCapture(first, &graph) == ending);
  expect_violation(16, "cu");
}

// Catch2's and the sanitizers' handlers would hide the signal.
TEST_CASE_METHOD(TwoStreams, "child: read device memory", "[.]") {
  std::signal(SIGSEGV, SIG_DFL);
  CHECK(*static_cast<volatile char*>(pointer(memory)) != 0);
}

TEST_CASE("child: allocate with no context", "[.]") {
  std::signal(SIGABRT, SIG_DFL);
  CUdeviceptr address = 0;
  cuda().cuMemAlloc(&address, 1);
}

TEST_CASE("child: call at exit", "[.]") {
  CHECK(std::atexit([] { use_device(0); }) == 0);
  use_device(0);
}

TEST_CASE("child: describe the libraries", "[.]") {
  const auto driver = detail::nccl::CudaApi::load();
  const auto library = detail::nccl::NcclApi::load();
  REQUIRE_OK(driver.status());
  REQUIRE_OK(library.status());
  std::printf("%d devices, NCCL %d, %s\n", cuda().device_count, nccl().version,
              nccl().gather == nullptr ? "old" : "new");
}

TEST_CASE("some mistakes end the process") {
  const ProcessResult read = run_alone("child: read device memory");
  CHECK(read.signal == SIGSEGV);
  const ProcessResult allocation = run_alone("child: allocate with no context");
  CHECK(allocation.signal == SIGABRT);
  CHECK(contains(allocation.err, "rule 4: cuMemAlloc"));
  CHECK(contains(run_alone("child: call at exit").err, "after exit began"));
}

TEST_CASE("the simulator poses as other machines") {
  const auto with = [](const char* variable, const char* value) {
    return run_alone("child: describe the libraries", {.environment = {{variable, value}}}).out;
  };
  CHECK(contains(with("FUNCOL_SIM_DEVICES", "3"), "3 devices, NCCL 22809, new"));
  CHECK(contains(with("FUNCOL_NCCL_LIBRARY", FUNCOL_OLD_SIMULATOR), "NCCL 22705, old"));
  CHECK(
      contains(with("FUNCOL_SIM_NCCL_VERSION", "22501"), "2.25.1 is too old: funcol needs 2.26.2"));
  CHECK(contains(with("FUNCOL_SIM_NCCL_VERSION", "22602"), "NCCL 22602, new"));
  CHECK(contains(with("FUNCOL_SIM_DEVICES", "0"), "no GPU"));
  CHECK(contains(with("FUNCOL_SIM_STUB_DRIVER", "1"), "CUDA_ERROR_STUB_LIBRARY"));
  CHECK(contains(with("FUNCOL_SIM_DRIVER_VERSION", "11080"), "too old"));
}

}  // namespace
}  // namespace funcol::test
