// Stands in for the net backend in a build without Gloo.
#include "net/start_up.h"

namespace funcol::detail::net {

bool is_built() { return false; }

absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& /*bootstrap*/) {
  return absl::FailedPreconditionError(
      "rank 0's build of funcol has Gloo and this rank's has not; run one build on all ranks");
}

}  // namespace funcol::detail::net
