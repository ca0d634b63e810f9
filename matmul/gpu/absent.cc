// Linked in a build without cuBLAS.
#include "gpu/gpu.h"

namespace funcol::detail::gpu {
namespace {

absl::Status absent() {
  return absl::FailedPreconditionError("this build of funcol has no cuBLAS");
}

}  // namespace

absl::Status multiply(const Gemm& /*gemm*/, Device /*device*/, Stream /*stream*/) {
  return absent();
}

absl::StatusOr<bool> multiply(const Float8Gemm& /*float8*/, Device /*device*/, Stream /*stream*/) {
  return absent();
}

absl::Status launch(std::string_view /*kernel*/, const void* /*pass*/, int64_t /*elements*/,
                    Device /*device*/, Stream /*stream*/) {
  return absent();
}

}  // namespace funcol::detail::gpu
