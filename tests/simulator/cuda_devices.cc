// Devices, contexts, allocations and copies.
#include <cstdio>
#include <cstring>

#include "device_memory.h"
#include "driver.h"

namespace funcol::simulator {
namespace {

constexpr uintptr_t kFirstContext = 0x10;

void check_ordinal(int device) {
  if (device < 0 || device >= std::ssize(machine().devices)) {
    throw Refusal{CUDA_ERROR_INVALID_DEVICE};
  }
  inject_failure(device);
}

int attribute_value(CUdevice_attribute attribute, int device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return 232448;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return device + 1;
    default:
      return 0;
  }
}

const char* error_name(CUresult error) {
#define FUNCOL_NAME(name) \
  case name:              \
    return #name
  switch (error) {
    FUNCOL_NAME(CUDA_SUCCESS);
    FUNCOL_NAME(CUDA_ERROR_INVALID_VALUE);
    FUNCOL_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    FUNCOL_NAME(CUDA_ERROR_NOT_INITIALIZED);
    FUNCOL_NAME(CUDA_ERROR_STUB_LIBRARY);
    FUNCOL_NAME(CUDA_ERROR_NO_DEVICE);
    FUNCOL_NAME(CUDA_ERROR_INVALID_DEVICE);
    FUNCOL_NAME(CUDA_ERROR_INVALID_CONTEXT);
    FUNCOL_NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
    FUNCOL_NAME(CUDA_ERROR_INVALID_HANDLE);
    FUNCOL_NAME(CUDA_ERROR_ILLEGAL_STATE);
    FUNCOL_NAME(CUDA_ERROR_NOT_FOUND);
    FUNCOL_NAME(CUDA_ERROR_NOT_READY);
    FUNCOL_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    FUNCOL_NAME(CUDA_ERROR_LAUNCH_FAILED);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    FUNCOL_NAME(CUDA_ERROR_CAPTURED_EVENT);
    FUNCOL_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    FUNCOL_NAME(CUDA_ERROR_UNKNOWN);
    default:
      return nullptr;
  }
#undef FUNCOL_NAME
}

// Returns null for a copy of no bytes. The driver lets a copy reach any device's memory.
StreamPtr begin_copy(CUstream handle, Span device_side) {
  StreamPtr stream = current_stream_of(handle);
  if (device_side.bytes == 0) return nullptr;
  allocation_of(device_side, kAnyDevice);
  ++device_at(stream->device).counters.copies;
  return stream;
}

void check_host_pointer(const void* pointer) {
  if (pointer == nullptr || is_device_address(reinterpret_cast<uintptr_t>(pointer))) {
    refuse(Rule::kMemory, "a pointer is not to host memory");
  }
}

void copy_to_device(Span target, const void* source, CUstream handle) {
  const StreamPtr stream = begin_copy(handle, target);
  if (!stream) return;
  check_host_pointer(source);
  // Pageable memory is staged during the call, but a graph reads it at each replay.
  std::shared_ptr<std::string> staged;
  if (!stream->capture) {
    staged = std::make_shared<std::string>(static_cast<const char*>(source), target.bytes);
  }
  enqueue(stream, simple_work([=](const Op& op) {
            std::memcpy(touch(op, target, Use::kWrite), staged ? staged->data() : source,
                        target.bytes);
          }));
}

void copy_to_host(void* target, Span source, CUstream handle) {
  const StreamPtr stream = begin_copy(handle, source);
  if (!stream) return;
  check_host_pointer(target);
  const Mark copy = enqueue(stream, simple_work([=](const Op& op) {
                              std::memcpy(target, touch(op, source, Use::kRead), source.bytes);
                            }));
  if (copy.capture) return;
  // All host memory is pageable here, which makes the call wait.
  ++device_at(stream->device).counters.host_synchronizations;
  synchronize(stream->device, {copy.op});
  admit(stream->device);
}

void copy_on_device(Span target, Span source, CUstream handle) {
  const StreamPtr stream = begin_copy(handle, target);
  if (!stream) return;
  allocation_of(source, kAnyDevice);
  if (source.overlaps(target) && source.address != target.address) {
    refuse(Rule::kRace, "the source and the target overlap");
  }
  enqueue(stream, simple_work([=](const Op& op) {
            const unsigned char* from = touch(op, source, Use::kRead);
            std::memmove(touch(op, target, Use::kWrite), from, target.bytes);
          }));
}

void fill(Span target, unsigned char value, CUstream handle) {
  const StreamPtr stream = begin_copy(handle, target);
  if (!stream) return;
  allocation_of(target, stream->device);
  enqueue(stream, simple_work([=](const Op& op) {
            std::memset(touch(op, target, Use::kWrite), value, target.bytes);
          }));
}

void free_memory(uint64_t address) {
  admit(current_device());
  refuse_if_unsafe_for_captures();
  if (address == 0) return;
  const int device = allocation_of({address, 0}, kAnyDevice).device;
  ++device_at(device).counters.host_synchronizations;
  if (machine().modes.one_kernel_per_device) synchronize(device, unfinished_work(device));
  release(address);
}

}  // namespace

void admit(int device) {
  inject_failure(device);
  if (device_at(device).faulted) throw Refusal{CUDA_ERROR_ILLEGAL_ADDRESS};
}

int current_device() {
  if (this_thread().device < 0) {
    refuse(Rule::kContext, "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  }
  return this_thread().device;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuInit(unsigned /*flags*/) {
  return static_cast<CUresult>(enter(__func__, [] {
    inject_failure(-1);
    if (setting("FUNCOL_SIM_STUB_DRIVER", 0) != 0) throw Refusal{CUDA_ERROR_STUB_LIBRARY};
    if (machine().devices.empty()) throw Refusal{CUDA_ERROR_NO_DEVICE};
    if (!machine().initialized) watch_exit();
    machine().initialized = true;
  }));
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(setting("FUNCOL_SIM_DRIVER_VERSION", CUDA_VERSION));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error_name(error);
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return cuda_call(__func__, [&] {
    inject_failure(-1);
    *count = static_cast<int>(machine().devices.size());
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return cuda_call(__func__, [&] {
    check_ordinal(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return cuda_call(__func__, [&] {
    check_ordinal(device);
    std::snprintf(name, length, "%s", kDeviceName);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return cuda_call(__func__, [&] {
    check_ordinal(device);
    *value = attribute_value(attribute, device);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return cuda_call(__func__, [&] {
    check_ordinal(device);
    *bytes = machine().device_bytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return cuda_call(__func__, [&] {
    check_ordinal(device);
    *context = to_handle<CUcontext>(kFirstContext + device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return cuda_call(__func__, [&] {
    const int device = this_thread().device;
    inject_failure(device);
    *context = device < 0 ? nullptr : to_handle<CUcontext>(kFirstContext + device);
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return cuda_call(__func__, [&] {
    const uintptr_t index = reinterpret_cast<uintptr_t>(context) - kFirstContext;
    if (context != nullptr && index >= machine().devices.size()) {
      refuse(Rule::kContext, "not a context", CUDA_ERROR_INVALID_CONTEXT);
    }
    const int device = context == nullptr ? -1 : static_cast<int>(index);
    inject_failure(device);
    this_thread().device = device;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return cuda_call(__func__, [&] {
    const int device = current_device();
    admit(device);
    refuse_if_unsafe_for_captures();
    if (bytes == 0) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    if (bytes > machine().device_bytes - device_at(device).bytes_in_use) {
      throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
    ++device_at(device).counters.allocations;
    *address = allocate(device, bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return cuda_call(__func__, [&] { free_memory(address); });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
  return cuda_call(__func__, [&] { fill({target, bytes}, value, stream); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  return cuda_call(__func__, [&] { copy_to_device({target, bytes}, source, stream); });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return cuda_call(__func__, [&] { copy_to_host(target, {source, bytes}, stream); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return cuda_call(__func__, [&] { copy_on_device({target, bytes}, {source, bytes}, stream); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
