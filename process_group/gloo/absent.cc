// Stands in for the Gloo backend in a build without Gloo.
#include "gloo/start_up.h"

namespace funcol::detail::net {

bool is_built() { return false; }

std::string make_invitation(const Settings& /*settings*/) { return kInvitationMark; }

absl::StatusOr<std::unique_ptr<Backend>> start_backend(const Settings& /*settings*/,
                                                       Store& /*store*/,
                                                       const std::string& /*invitation*/,
                                                       const Deadline& /*deadline*/) {
  return absl::FailedPreconditionError(
      "rank 0's build of funcol has Gloo and this rank's has not; run one build on all ranks");
}

}  // namespace funcol::detail::net
