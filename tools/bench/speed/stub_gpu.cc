#include "stub_gpu.h"

#include <cuda.h>
#include <nccl.h>

#include <cstdio>

funcol::tools::speed::StubCounters funcol_stub_counters;

namespace {

thread_local CUcontext current_context = nullptr;

// Counts a call, and returns the driver's or NCCL's code for success.
template <class Result = CUresult>
Result count_call() {
  funcol_stub_counters.calls.fetch_add(1, std::memory_order_relaxed);
  return {};
}

// Counts a call that gives one value.
template <class Result = CUresult, class Value, class Given>
Result give(Value* out, Given value) {
  *out = value;
  return count_call<Result>();
}

// A range of addresses that overlaps no other, and that no one reads.
uintptr_t reserve(size_t bytes) {
  constexpr size_t kAlignment = 512;
  static std::atomic<uintptr_t> end = uintptr_t{1} << 40;
  return end.fetch_add((bytes / kAlignment + 1) * kAlignment, std::memory_order_relaxed);
}

template <class Result = CUresult, class Handle>
Result create(Handle* out) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return give<Result>(out, reinterpret_cast<Handle>(reserve(0)));
}

}  // namespace

// The headers give these functions C linkage. stub_gpu_defaults.cc has those that give no value.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

// These four are not counted, since the real ones only touch a variable of the thread or of the
// communicator.
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context;
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) {
  *state = ncclSuccess;
  return ncclSuccess;
}

CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, 2); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "stub");
  return count_call();
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{64} << 30); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return create(context); }
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return give(address, reserve(bytes)); }
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) { return create(stream); }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuEventCreate(CUevent* event, unsigned) { return create(event); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return create(module); }
CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule, const char*) { return create(kernel); }

ncclResult_t ncclGetVersion(int* version) { return give<ncclResult_t>(version, NCCL_VERSION_CODE); }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return give<ncclResult_t>(id, ncclUniqueId{"stub"});
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int, ncclConfig_t*) {
  return create<ncclResult_t>(comm);
}
ncclResult_t ncclCommSplit(ncclComm_t, int color, int, ncclComm_t* comm, ncclConfig_t*) {
  if (color == NCCL_SPLIT_NOCOLOR) return give<ncclResult_t>(comm, nullptr);
  return create<ncclResult_t>(comm);
}
ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  funcol_stub_counters.all_reduces.fetch_add(1, std::memory_order_relaxed);
  return count_call<ncclResult_t>();
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
