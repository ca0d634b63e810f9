// NCCL, loaded at run time.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <nccl.h>

#include <string>
#include <string_view>

#include "nccl/cuda_api.h"

#define FUNCOL_NCCL_CALLS(X) \
  X(ncclGetVersion)          \
  X(ncclGetErrorString)      \
  X(ncclGetLastError)        \
  X(ncclGetUniqueId)         \
  X(ncclCommInitRankConfig)  \
  X(ncclCommSplit)           \
  X(ncclCommGetAsyncError)   \
  X(ncclCommFinalize)        \
  X(ncclCommDestroy)         \
  X(ncclCommAbort)           \
  X(ncclGroupStart)          \
  X(ncclGroupEnd)            \
  X(ncclAllReduce)           \
  X(ncclReduce)              \
  X(ncclReduceScatter)       \
  X(ncclAllGather)           \
  X(ncclBroadcast)           \
  X(ncclSend)                \
  X(ncclRecv)

namespace funcol::detail::nccl {

struct NcclApi {
  // 2.26.2, the first whose groups launch their communicators in the same order on all ranks.
  static constexpr int kOldestVersion = 22602;

  // Loads libnccl.so.2, or FUNCOL_NCCL_LIBRARY, once for the process, and checks its version.
  static absl::StatusOr<const NcclApi*> load();

  absl::Status check(ncclResult_t result, std::string_view action) const {
    return result == ncclSuccess ? absl::OkStatus() : failure(result, action);
  }
  absl::Status failure(ncclResult_t result, std::string_view action) const;

  FUNCOL_NCCL_CALLS(FUNCOL_DECLARE_CALL)
  // `gather`, `scatter` and `all_to_all` are null before NCCL 2.28. Their types are spelt out so
  // that an older nccl.h builds too.
  using Rooted = ncclResult_t (*)(const void*, void*, size_t, ncclDataType_t, int, ncclComm_t,
                                  cudaStream_t);
  Rooted gather = nullptr;
  Rooted scatter = nullptr;
  decltype(&::ncclAllGather) all_to_all = nullptr;

  int version = 0;
  // The file that was loaded.
  std::string path;
};

// Such as "2.28.9".
std::string nccl_version_text(int version);

}  // namespace funcol::detail::nccl
