// Memory that NCCL allocates for itself. No simulated kernel touches this memory, so it is plain
// host memory, and copies need not follow any stream's order.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "base/file_descriptor.h"
#include "devices.h"
#include "real_library.h"
#include "simulator/device_memory.h"
#include "simulator/driver.h"

namespace funcol::real_nccl {
namespace {

using simulator::cuda_call;
using simulator::Refusal;
using simulator::to_handle;
using Handle = CUmemGenericAllocationHandle;

constexpr size_t kGranularity = 2 << 20;

// An allocation of cuMemCreate. Backed by a file, so that the ranks of a host can share it.
struct Physical {
  detail::FileDescriptor file;
  CUmemAllocationProp properties = {};
  // The program's reference, plus one for each mapping.
  int references = 1;
};

struct Mapping {
  size_t bytes;
  // 0 unless the mapping is of a Physical.
  Handle handle;
};

struct Allocations {
  std::map<Handle, Physical> physical;
  std::map<CUdeviceptr, Mapping> mappings;
};

Allocations& allocations() { return simulator::forever<Allocations>(); }

const std::pair<const CUdeviceptr, Mapping>& mapping_with(CUdeviceptr address) {
  auto found = allocations().mappings.upper_bound(address);
  if (found == allocations().mappings.begin()) throw Refusal{CUDA_ERROR_NOT_FOUND};
  --found;
  if (address - found->first >= found->second.bytes) throw Refusal{CUDA_ERROR_NOT_FOUND};
  return *found;
}

Physical& physical(Handle handle) {
  const auto found = allocations().physical.find(handle);
  if (found == allocations().physical.end()) throw Refusal{CUDA_ERROR_INVALID_VALUE};
  return found->second;
}

void drop_reference(Handle handle) {
  if (--physical(handle).references == 0) allocations().physical.erase(handle);
}

CUdeviceptr map_pages(CUdeviceptr at, size_t bytes, int access, int flags, int file = -1,
                      size_t offset = 0) {
  void* pages = mmap(to_handle<void*>(at), bytes, access, flags | MAP_NORESERVE, file, offset);
  if (pages == MAP_FAILED) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  return reinterpret_cast<CUdeviceptr>(pages);
}

CUresult allocate(CUdeviceptr* address, size_t bytes) {
  return cuda_call(__func__, [&] {
    *address = map_pages(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    allocations().mappings[*address] = {bytes, 0};
  });
}

CUresult free_now(CUdeviceptr address) {
  return cuda_call(__func__, [&] {
    if (address == 0) return;
    munmap(to_handle<void*>(address), mapping_with(address).second.bytes);
    allocations().mappings.erase(address);
  });
}

// The driver's free waits for the whole device, which is why aborting one communicator can wait for
// another's kernel.
CUresult free_when_idle(CUdeviceptr address) {
  if (address != 0 && simulator::modes_from_environment().one_kernel_per_device) {
    synchronize_device();
  }
  return free_now(address);
}

bool is_tensor_memory(const void* data) {
  const std::lock_guard lock(simulator::machine().mutex);
  return simulator::is_device_address(reinterpret_cast<uintptr_t>(data));
}

// A communicator of one rank copies its caller's buffers.
CUresult copy_on_stream(void* target, const void* source, size_t bytes, int /*kind*/,
                        CUstream stream) {
  if (is_tensor_memory(target)) {
    return cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(target),
                             reinterpret_cast<CUdeviceptr>(source), bytes, stream);
  }
  std::memmove(target, source, bytes);
  return CUDA_SUCCESS;
}

CUresult copy_now(void* target, const void* source, size_t bytes, int kind) {
  return copy_on_stream(target, source, bytes, kind, nullptr);
}

CUresult fill(void* target, int value, size_t bytes) {
  // NCCL zeroes buffers of many megabytes, whose pages need never exist.
  const size_t pages = bytes - bytes % kGranularity;
  const size_t dropped = value == 0 && madvise(target, pages, MADV_REMOVE) == 0 ? pages : 0;
  std::memset(static_cast<char*>(target) + dropped, value, bytes - dropped);
  return CUDA_SUCCESS;
}

CUresult get_device_pointer(void** on_device, void* on_host) {
  *on_device = on_host;
  return CUDA_SUCCESS;
}

CUresult create_pool(void** pool) {
  *pool = &allocations();
  return CUDA_SUCCESS;
}

CUresult no_effect() { return CUDA_SUCCESS; }

CUresult get_granularity(size_t* granularity) {
  *granularity = kGranularity;
  return CUDA_SUCCESS;
}

Handle add_physical(int file, const CUmemAllocationProp& properties) {
  if (file < 0) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  const Handle handle = simulator::new_id();
  allocations().physical[handle] = {detail::FileDescriptor(file), properties};
  return handle;
}

CUresult create_physical(Handle* handle, size_t bytes, const CUmemAllocationProp* properties) {
  return cuda_call(__func__, [&] {
    *handle = add_physical(memfd_create("nccl", MFD_CLOEXEC), *properties);
    if (ftruncate(physical(*handle).file.get(), bytes) != 0) {
      throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
  });
}

CUresult release_physical(Handle handle) {
  return cuda_call(__func__, [&] { drop_reference(handle); });
}

CUresult retain_physical(Handle* handle, CUdeviceptr address) {
  return cuda_call(__func__, [&] {
    *handle = mapping_with(address).second.handle;
    ++physical(*handle).references;
  });
}

CUresult get_physical_properties(CUmemAllocationProp* properties, Handle handle) {
  return cuda_call(__func__, [&] { *properties = physical(handle).properties; });
}

CUresult export_physical(int* file, Handle handle) {
  return cuda_call(__func__,
                   [&] { *file = fcntl(physical(handle).file.get(), F_DUPFD_CLOEXEC, 0); });
}

CUresult import_physical(Handle* handle, intptr_t file) {
  return cuda_call(__func__, [&] { *handle = add_physical(fcntl(file, F_DUPFD_CLOEXEC, 0), {}); });
}

CUresult reserve_addresses(CUdeviceptr* address, size_t bytes) {
  return cuda_call(__func__,
                   [&] { *address = map_pages(0, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS); });
}

CUresult free_addresses(void* address, size_t bytes) {
  return munmap(address, bytes) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult map_physical(CUdeviceptr address, size_t bytes, size_t offset, Handle handle) {
  return cuda_call(__func__, [&] {
    map_pages(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
              physical(handle).file.get(), offset);
    ++physical(handle).references;
    allocations().mappings[address] = {bytes, handle};
  });
}

CUresult unmap_physical(CUdeviceptr address, size_t bytes) {
  return cuda_call(__func__, [&] {
    drop_reference(mapping_with(address).second.handle);
    allocations().mappings.erase(address);
    map_pages(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED);
  });
}

CUresult get_address_range(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  return cuda_call(__func__, [&] {
    const auto& [found, mapping] = mapping_with(address);
    if (start != nullptr) *start = found;
    if (bytes != nullptr) *bytes = mapping.bytes;
  });
}

}  // namespace

// Arguments that a replacement does not declare are ignored.
Replacements runtime_memory_functions() {
  return {
      {"cudaMalloc", allocate},
      {"cudaMallocHost", allocate},
      {"cudaHostAlloc", allocate},
      {"cudaMallocFromPoolAsync", allocate},
      {"cudaFree", free_when_idle},
      {"cudaFreeHost", free_when_idle},
      {"cudaFreeAsync", free_now},
      {"cudaMemcpy", copy_now},
      {"cudaMemcpyAsync", copy_on_stream},
      {"cudaMemset", fill},
      {"cudaMemsetAsync", fill},
      {"cudaHostRegister", no_effect},
      {"cudaHostUnregister", no_effect},
      {"cudaHostGetDevicePointer", get_device_pointer},
      {"cudaMemPoolCreate", create_pool},
      {"cudaMemPoolSetAttribute", no_effect},
      {"cudaMemPoolDestroy", no_effect},
  };
}

// Offering the cuMem functions makes NCCL connect at a call's first use, as it does on current
// GPUs.
Replacements driver_memory_functions() {
  return {
      {"cuMemGetAllocationGranularity", get_granularity},
      {"cuMemCreate", create_physical},
      {"cuMemRelease", release_physical},
      {"cuMemRetainAllocationHandle", retain_physical},
      {"cuMemGetAllocationPropertiesFromHandle", get_physical_properties},
      {"cuMemExportToShareableHandle", export_physical},
      {"cuMemImportFromShareableHandle", import_physical},
      {"cuMemAddressReserve", reserve_addresses},
      {"cuMemAddressFree", free_addresses},
      {"cuMemMap", map_physical},
      {"cuMemUnmap", unmap_physical},
      {"cuMemSetAccess", no_effect},
      {"cuMemGetAddressRange", get_address_range},
  };
}

}  // namespace funcol::real_nccl
