#include "gpu.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/status.h"

namespace funcol::test {
namespace {

constexpr std::chrono::seconds kLongestClosedGate(20);

CUstream native(Stream stream) { return static_cast<CUstream>(stream.native()); }
CUdeviceptr address(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace

const detail::nccl::CudaApi& cuda() { return *ok(detail::nccl::CudaApi::load()); }

const Gpu& Gpu::of(Device device) {
  static std::mutex mutex;
  static std::map<int, Gpu> gpus;
  const std::lock_guard lock(mutex);
  if (!gpus.contains(device.index())) gpus.emplace(device.index(), Gpu(device));
  return gpus.at(device.index());
}

Gpu::Gpu(Device which) : device(which) {
  CUdevice handle = 0;
  ok(cuda().check(cuda().cuDeviceGet(&handle, device.index()), "cuDeviceGet"));
  ok(cuda().check(cuda().cuDevicePrimaryCtxRetain(&context_, handle), "cuDevicePrimaryCtxRetain"));
  for (Stream* stream : {&producer, &consumer, &bystander}) {
    CUstream made = nullptr;
    run([&] { return cuda().cuStreamCreateWithPriority(&made, CU_STREAM_NON_BLOCKING, 0); });
    *stream = Stream(made);
  }
}

void Gpu::run(absl::FunctionRef<CUresult()> call, SourceLocation where) const {
  CUcontext before = nullptr;
  CUresult result = cuda().cuCtxGetCurrent(&before);
  if (result == CUDA_SUCCESS) result = cuda().cuCtxSetCurrent(context_);
  if (result == CUDA_SUCCESS) result = call();
  cuda().cuCtxSetCurrent(before);
  ok(cuda().check(result, "the test's own call"), where);
}

Tensor Gpu::upload(const Array& array, Stream stream) const {
  return ok(ok(Tensor::from_values<float>(array.values, array.shape)).to(device, stream));
}

Tensor Gpu::zeros(Dims shape, Stream stream) const {
  return ok(Tensor::zeros(shape, DType::kFloat32, {.device = device, .stream = stream}));
}

void* Gpu::allocate(int64_t bytes) const {
  CUdeviceptr data = 0;
  run([&] { return cuda().cuMemAlloc(&data, bytes); });
  return reinterpret_cast<void*>(data);  // NOLINT(performance-no-int-to-ptr)
}

void Gpu::free(void* data) const {
  run([&] { return cuda().cuMemFree(address(data)); });
}

void Gpu::copy(const Tensor& from, const Tensor& to, Stream stream) const {
  EXPECT(from.nbytes() == to.nbytes());
  run([&] {
    return cuda().cuMemcpyDtoDAsync(address(to.data()), address(from.data()), from.nbytes(),
                                    native(stream));
  });
}

void Gpu::spoil(const void* data, int64_t bytes, Stream stream) const {
  run([&] { return cuda().cuMemsetD8Async(address(data), 0xff, bytes, native(stream)); });
}

void Gpu::synchronize(Stream stream) const {
  run([&] { return cuda().cuStreamSynchronize(native(stream)); });
}

void Gpu::expect_values(const Tensor& tensor, const Array& expected, Stream stream,
                        SourceLocation where) const {
  expect(tensor.device() == device && tensor.is_contiguous() && !tensor.is_meta(),
         detail::text("contiguous data on ", device), where);
  expect(tensor.shape() == Dims(expected.shape), "another shape", where);
  if (expected.values.empty()) return;
  std::vector<float> values(expected.values.size());
  run([&] {
    return cuda().cuMemcpyDtoHAsync(values.data(), address(tensor.data()), tensor.nbytes(),
                                    native(stream));
  });
  synchronize(stream);
  const auto [got, wanted] = std::ranges::mismatch(values, expected.values);
  if (got == values.end()) return;
  expect(false, detail::text(*wanted, " at element ", got - values.begin(), ", but got ", *got),
         where);
}

struct Gate::State {
  std::mutex mutex;
  std::condition_variable changed;
  bool open = false;

  // Whether it was still closed.
  bool release() {
    const std::lock_guard lock(mutex);
    changed.notify_all();
    return !std::exchange(open, true);
  }
};

Gate::Gate(const Gpu& gpu, Stream stream) : state_(std::make_shared<State>()) {
  const CUhostFn hold = [](void* share) {
    const std::unique_ptr<std::shared_ptr<State>> owner(
        static_cast<std::shared_ptr<State>*>(share));
    State& state = **owner;
    std::unique_lock lock(state.mutex);
    state.changed.wait_for(lock, kLongestClosedGate, [&] { return state.open; });
    state.open = true;
  };
  gpu.run([&] {
    return cuda().cuLaunchHostFunc(native(stream), hold, new std::shared_ptr<State>(state_));
  });
}

Gate::~Gate() { state_->release(); }

void Gate::open(SourceLocation where) {
  expect(state_->release(), "nothing to wait for the gated stream", where);
}

Graph::Graph(const Gpu& gpu, Stream stream, absl::FunctionRef<void()> body) : gpu_(gpu) {
  gpu.run(
      [&] { return cuda().cuStreamBeginCapture(native(stream), CU_STREAM_CAPTURE_MODE_GLOBAL); });
  std::exception_ptr failure;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  gpu.run([&] {
    const CUresult ended = cuda().cuStreamEndCapture(native(stream), &graph_);
    if (!failure) return ended;
    if (ended == CUDA_SUCCESS) cuda().cuGraphDestroy(graph_);
    return CUDA_SUCCESS;
  });
  if (failure) std::rethrow_exception(failure);
}

// NOLINTNEXTLINE(bugprone-exception-escape): a graph left alive would hang its group's teardown.
Graph::~Graph() {
  if (executable_ != nullptr) gpu_.run([&] { return cuda().cuGraphExecDestroy(executable_); });
  gpu_.run([&] { return cuda().cuGraphDestroy(graph_); });
}

void Graph::launch(Stream stream) {
  if (executable_ == nullptr) {
    gpu_.run([&] { return cuda().cuGraphInstantiateWithFlags(&executable_, graph_, 0); });
  }
  gpu_.run([&] { return cuda().cuGraphLaunch(executable_, native(stream)); });
}

}  // namespace funcol::test
