// Stands in for oneDNN and OpenBLAS, so that a product which was meant for a GPU cannot pass there.
#include "host/host.h"
#include "host/libraries.h"

namespace funcol::detail::host {

bool has_bfloat16_products() { return false; }

absl::Status multiply_in_library(const Gemm& /*gemm*/) {
  return absl::InternalError("a product ran on the host, and this program has only cuBLAS");
}

}  // namespace funcol::detail::host
