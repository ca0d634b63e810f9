// Stands in for the net backend in a build without libfabric's headers.
#include "net/libfabric.h"
#include "net/start_up.h"

namespace funcol::detail::net {

bool is_built() { return false; }

absl::StatusOr<std::string> survey_network(const Settings& /*settings*/) {
  return absl::FailedPreconditionError("this build of funcol has no backend net");
}

absl::Status load_libfabric() {
  return absl::FailedPreconditionError("this build of funcol has no backend net");
}

absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& /*bootstrap*/) {
  return absl::FailedPreconditionError(
      "rank 0's build of funcol has the backend net and this rank's has not; run one build on all "
      "ranks");
}

}  // namespace funcol::detail::net
