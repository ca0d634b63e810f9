// The CUDA runtime as NCCL calls it, on the simulator's devices, streams, events and graphs. The
// runtime's handles, flags and results have the driver's values, so the driver's types serve.
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "devices.h"
#include "real_library.h"
#include "simulator/driver.h"

namespace funcol::simulator {
const char* const kDeviceName = "real NCCL on simulated CUDA, no GPU";
}  // namespace funcol::simulator

namespace funcol::real_nccl {
namespace {

using simulator::cuda_call;

CUresult succeed() { return CUDA_SUCCESS; }

CUresult set_device(int device) {
  CUcontext context = nullptr;
  const CUresult found = cuDevicePrimaryCtxRetain(&context, device);
  return found == CUDA_SUCCESS ? cuCtxSetCurrent(context) : found;
}

// The runtime gives a thread device 0 until the thread chooses a device.
CUresult get_device(int* device) {
  *device = std::max(simulator::this_thread().device, 0);
  return simulator::this_thread().device < 0 ? set_device(0) : CUDA_SUCCESS;
}

CUresult get_bus_id(char* bus_id, int length, int device) {
  std::snprintf(bus_id, length, kBusIdFormat, device);
  return CUDA_SUCCESS;
}

CUresult get_by_bus_id(int* device, const char* bus_id) {
  *device = device_with_bus_id(bus_id);
  return *device >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult get_uuid(CUuuid* uuid, int device) {
  *uuid = {};
  std::snprintf(uuid->bytes, sizeof(uuid->bytes), "funcol-%d", device);
  return CUDA_SUCCESS;
}

// The start of cudaDeviceProp, which is alike in all runtimes. NCCL reads no later field.
struct DeviceProperties {
  std::array<char, 256> name;
  CUuuid uuid;
  std::array<char, 16> luid;
  size_t total_memory;
};

CUresult get_properties(DeviceProperties* properties, int device) {
  get_uuid(&properties->uuid, device);
  cuDeviceTotalMem(&properties->total_memory, device);
  return cuDeviceGetName(properties->name.data(), properties->name.size(), device);
}

CUresult can_access_peer(int* can, int /*device*/, int /*peer*/) {
  *can = 1;
  return CUDA_SUCCESS;
}

const char* error_string(CUresult error) {
  const char* name = nullptr;
  return cuGetErrorName(error, &name) == CUDA_SUCCESS ? name : "a call that the harness lacks";
}

CUresult driver_error_string(CUresult error, const char** name) {
  *name = error_string(error);
  return CUDA_SUCCESS;
}

CUresult create_stream(CUstream* stream, unsigned flags) {
  int device = 0;
  get_device(&device);
  return cuStreamCreateWithPriority(stream, flags, 0);
}

// NCCL's clean-up after a failed start passes handles that it never made.
template <auto kDestroy, class Handle>
CUresult destroy(Handle handle) {
  return handle == nullptr ? CUDA_ERROR_INVALID_HANDLE : kDestroy(handle);
}

// NCCL relies on a new event counting as complete, which the simulator would report.
CUresult create_event(CUevent* event) {
  CUstream idle = nullptr;
  CUresult result = create_stream(&idle, CU_STREAM_NON_BLOCKING);
  if (result == CUDA_SUCCESS) result = cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
  if (result == CUDA_SUCCESS) result = cuEventRecord(*event, idle);
  return result == CUDA_SUCCESS ? cuStreamDestroy(idle) : result;
}

CUresult synchronize_event(CUevent event) {
  CUresult state = CUDA_SUCCESS;
  while ((state = cuEventQuery(event)) == CUDA_ERROR_NOT_READY) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return state;
}

// A node's handle is its index.
CUresult get_capture_info(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                          CUgraph* graph, const size_t** nodes, const void** /*edges*/,
                          size_t* count) {
#if CUDA_VERSION >= 13000
  const CUresult result =
      cuStreamGetCaptureInfo(stream, status, id, graph, nullptr, nullptr, nullptr);
#else
  const CUresult result = cuStreamGetCaptureInfo(stream, status, id, graph, nullptr, nullptr);
#endif
  if (result != CUDA_SUCCESS || nodes == nullptr) return result;
  return cuda_call(__func__, [&] {
    const std::vector<size_t>& tail = simulator::capture_tail(simulator::stream_of(stream));
    *nodes = tail.data();
    *count = tail.size();
  });
}

CUresult get_capture_info_12(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                             CUgraph* graph, const size_t** nodes, size_t* count) {
  return get_capture_info(stream, status, id, graph, nodes, nullptr, count);
}

// CUDA 13 put the edges' data before the count.
CUresult set_capture_dependencies(CUstream stream, const size_t* nodes, size_t count_in_12,
                                  size_t count_in_13) {
  const size_t count = built_with_cuda_12() ? count_in_12 : count_in_13;
  return cuda_call(__func__, [&] {
    simulator::capture_tail(simulator::stream_of(stream)).assign(nodes, nodes + count);
  });
}

CUresult lacking() { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult get_entry_point(const char* name, void** function, unsigned long long /*flags*/,
                         CUdriverProcAddressQueryResult* found) {
  Replacements known = driver_memory_functions();
  known.insert(known.end(), {{"cuGetErrorString", driver_error_string},
                             {"cuGetErrorName", driver_error_string},
                             {"cuDeviceGet", cuDeviceGet},
                             {"cuDeviceGetAttribute", cuDeviceGetAttribute},
                             {"cuDeviceGetUuid", get_uuid},
                             {"cuCtxGetCurrent", cuCtxGetCurrent},
                             {"cuCtxSetCurrent", cuCtxSetCurrent},
                             {"cuCtxGetDevice", get_device}});
  const auto entry = std::ranges::find(known, name, &Replacement::name);
  *function = entry != known.end() ? entry->function : reinterpret_cast<void*>(lacking);
  // NCCL takes the presence of these functions to mean that the hardware supports them.
  const std::string_view asked = name;
  if (asked.starts_with("cuMulticast") || asked.starts_with("cuLogicalEndpoint")) {
    *function = nullptr;
  }
  if (found != nullptr) {
    *found =
        *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult get_entry_point_by_version(const char* name, void** function, unsigned /*version*/,
                                    unsigned long long flags,
                                    CUdriverProcAddressQueryResult* found) {
  return get_entry_point(name, function, flags, found);
}

}  // namespace

CUresult synchronize_device() {
  return cuda_call("cudaDeviceSynchronize", [] {
    const int device = std::max(simulator::this_thread().device, 0);
    simulator::synchronize(device, simulator::unfinished_work(device));
  });
}

Replacements runtime_functions() {
  return {
      {"cudaDriverGetVersion", cuDriverGetVersion},
      {"cudaRuntimeGetVersion", cuDriverGetVersion},
      {"cudaGetDriverEntryPoint", get_entry_point},
      {"cudaGetDriverEntryPointByVersion", get_entry_point_by_version},
      {"cudaGetErrorString", error_string},
      {"cudaGetLastError", succeed},

      {"cudaGetDeviceCount", cuDeviceGetCount},
      {"cudaGetDevice", get_device},
      {"cudaSetDevice", set_device},
      {"cudaDeviceGetAttribute", cuDeviceGetAttribute},
      {"cudaDeviceGetPCIBusId", get_bus_id},
      {"cudaDeviceGetByPCIBusId", get_by_bus_id},
      {"cudaGetDeviceProperties", get_properties},
      {"cudaGetDeviceProperties_v2", get_properties},
      {"cudaDeviceCanAccessPeer", can_access_peer},
      {"cudaDeviceEnablePeerAccess", succeed},
      {"cudaDeviceDisablePeerAccess", succeed},
      {"cudaDeviceSetLimit", succeed},
      {"cudaDeviceSynchronize", synchronize_device},
      {"cudaFuncGetAttributes", succeed},
      {"cudaFuncSetAttribute", succeed},

      {"cudaStreamCreateWithFlags", create_stream},
      {"cudaStreamDestroy", destroy<cuStreamDestroy, CUstream>},
      {"cudaStreamSynchronize", cuStreamSynchronize},
      {"cudaStreamWaitEvent", cuStreamWaitEvent},
      {"cudaLaunchHostFunc", cuLaunchHostFunc},
      {"cudaEventCreate", create_event},
      {"cudaEventCreateWithFlags", create_event},
      {"cudaEventDestroy", destroy<cuEventDestroy, CUevent>},
      {"cudaEventRecord", cuEventRecord},
      {"cudaEventQuery", cuEventQuery},
      {"cudaEventSynchronize", synchronize_event},

      {"cudaThreadExchangeStreamCaptureMode", cuThreadExchangeStreamCaptureMode},
      {"cudaStreamIsCapturing", cuStreamIsCapturing},
      {"cudaStreamGetCaptureInfo", get_capture_info},
      {"cudaStreamGetCaptureInfo_v2", get_capture_info_12},
      {"cudaStreamUpdateCaptureDependencies", set_capture_dependencies},
      {"cudaUserObjectCreate", cuUserObjectCreate},
      {"cudaGraphRetainUserObject", cuGraphRetainUserObject},
  };
}

}  // namespace funcol::real_nccl
