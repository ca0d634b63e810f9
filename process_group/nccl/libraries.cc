#include <string>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "nccl/cuda_api.h"
#include "nccl/library.h"
#include "nccl/nccl_api.h"

// Expands its argument first, so that a versioned name is what gets looked up.
#define FUNCOL_QUOTE(name) #name
#define FUNCOL_FIND_CALL(name) library.require(api.name, FUNCOL_QUOTE(name));

namespace funcol::detail::nccl {
namespace {

absl::StatusOr<CudaApi> open_cuda() {
  CudaApi api;
  Library library("FUNCOL_CUDA_LIBRARY", "libcuda.so.1");
  if (!library.error().empty()) {
    return absl::FailedPreconditionError(
        text("no NVIDIA driver was found (", library.error(), ")"));
  }
  FUNCOL_CUDA_CALLS(FUNCOL_FIND_CALL)
  if (api.cuDriverGetVersion != nullptr) api.cuDriverGetVersion(&api.driver_version);
  // Kernels load on any driver whose major version is at least the toolkit's.
  const bool too_old = api.driver_version > 0 && api.driver_version / 1000 < CUDA_VERSION / 1000;
  if (too_old || !library.error().empty()) {
    return absl::FailedPreconditionError(
        text("the NVIDIA driver is too old: this build of funcol needs one for CUDA ",
             CUDA_VERSION / 1000, " (",
             too_old ? text("it is for CUDA ", api.driver_version / 1000) : library.error(), ")"));
  }
  reserve_standard_streams();
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDeviceGetCount(&api.device_count);
  if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && api.device_count == 0)) {
    return absl::FailedPreconditionError("no GPU was found; check CUDA_VISIBLE_DEVICES");
  }
  if (result != CUDA_SUCCESS) {
    return absl::FailedPreconditionError(api.failure(result, "no working NVIDIA driver").message());
  }
  return api;
}

absl::StatusOr<NcclApi> open_nccl() {
  NcclApi api;
  Library library("FUNCOL_NCCL_LIBRARY", "libnccl.so.2");
  if (library.error().empty()) {
    FUNCOL_NCCL_CALLS(FUNCOL_FIND_CALL)
  }
  if (api.ncclGetVersion != nullptr && api.ncclGetVersion(&api.version) == ncclSuccess &&
      api.version < NcclApi::kOldestVersion) {
    return absl::FailedPreconditionError(text("NCCL ", nccl_version_text(api.version),
                                              " is too old: funcol needs ",
                                              nccl_version_text(NcclApi::kOldestVersion)));
  }
  if (!library.error().empty()) {
    return absl::FailedPreconditionError(
        text("NCCL was not found (", library.error(),
             "); install it, or set FUNCOL_NCCL_LIBRARY to the path of libnccl.so.2"));
  }
  library.find(api.gather, "ncclGather");
  library.find(api.scatter, "ncclScatter");
  library.find(api.all_to_all, "ncclAlltoAll");
  if (Dl_info file{}; dladdr(reinterpret_cast<void*>(api.ncclGetVersion), &file) != 0) {
    api.path = file.dli_fname;
  }
  return api;
}

template <class Api, absl::StatusOr<Api> (*kOpen)()>
absl::StatusOr<const Api*> load_once() {
  static const auto* const api = new absl::StatusOr<Api>(kOpen());
  if (!api->ok()) return api->status();
  return &**api;
}

}  // namespace

absl::StatusOr<const CudaApi*> CudaApi::load() { return load_once<CudaApi, open_cuda>(); }

absl::Status CudaApi::failure(CUresult result, std::string_view action) const {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          text(action, ": ", name != nullptr ? name : "CUDA error", " (", result, ")")};
}

absl::StatusOr<const NcclApi*> NcclApi::load() { return load_once<NcclApi, open_nccl>(); }

absl::Status NcclApi::failure(ncclResult_t result, std::string_view action) const {
  const char* detail = ncclGetLastError(nullptr);
  const bool remote = result == ncclRemoteError || result == ncclSystemError;
  return {remote ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
          text(action, ": NCCL reports ", ncclGetErrorString(result),
               detail != nullptr && *detail != '\0' ? text(" (", detail, ")") : "")};
}

std::string nccl_version_text(int version) {
  const int major = version < 10000 ? 1000 : 10000;
  return text(version / major, ".", version % major / 100, ".", version % 100);
}

}  // namespace funcol::detail::nccl
