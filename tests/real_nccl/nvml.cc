// The part of NVML that NCCL cannot start without. A device's handle is its index plus one, and 0
// means success. NCCL does without the functions that are missing here.
#include "devices.h"
#include "simulator/machine.h"

namespace funcol::real_nccl {

constexpr int kNotSupported = 3;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
const char* nvmlErrorString(int /*result*/) { return "a call that the harness lacks"; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = simulator::machine().devices.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex(unsigned index, uintptr_t* device) {
  *device = index + 1;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char* bus_id, uintptr_t* device) {
  return nvmlDeviceGetHandleByIndex(device_with_bus_id(bus_id), device);
}

int nvmlDeviceGetIndex(uintptr_t device, unsigned* index) {
  *index = device - 1;
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t /*device*/, int* major, int* minor) {
  *major = 9;
  *minor = 0;
  return 0;
}

int nvmlDeviceGetP2PStatus(uintptr_t /*from*/, uintptr_t /*to*/, int /*capability*/, int* status) {
  *status = 0;
  return 0;
}

// NCCL 2.30 and later call the PCIe queries without checking that they exist.
int nvmlDeviceGetCurrPcieLinkGeneration(uintptr_t /*device*/, unsigned* generation) {
  *generation = 5;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(uintptr_t /*device*/, unsigned* lanes) {
  *lanes = 16;
  return 0;
}

int nvmlDeviceGetPciInfo_v3() { return kNotSupported; }
int nvmlDeviceGetPciInfoExt() { return kNotSupported; }
int nvmlDeviceGetPcieLinkMaxSpeed() { return kNotSupported; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace funcol::real_nccl
