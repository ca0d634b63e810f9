#include "gemm.h"

namespace funcol::detail {

absl::Status run_on_gpu(const Gemm& /*gemm*/, Device /*gpu*/, Stream /*stream*/) {
  return absl::FailedPreconditionError("this build of funcol has no cuBLAS");
}

}  // namespace funcol::detail
