// What differs between NCCL's releases. Compiled once for each library, with FUNCOL_RELEASE set.
#include <cstdlib>

#include "communicator.h"

namespace funcol::simulator {

const char* const kDeviceName = [] {
  const char* name = std::getenv("FUNCOL_SIM_DEVICE_NAME");
  return name != nullptr ? name : "funcol simulator";
}();

int nccl_version() {
  static const auto version = static_cast<int>(setting("FUNCOL_SIM_NCCL_VERSION", FUNCOL_RELEASE));
  return version;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = nccl_version();
  return ncclSuccess;
}

#if FUNCOL_RELEASE >= 22803
ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t dtype,
                          ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kAllToAll, send, recv, count, dtype}, comm, stream);
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t dtype, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kGather, send, recv, count, dtype, ncclSum, root}, comm,
                     stream);
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t dtype, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return communicate(__func__, {Kind::kScatter, send, recv, count, dtype, ncclSum, root}, comm,
                     stream);
}
#endif

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

}  // namespace funcol::simulator
