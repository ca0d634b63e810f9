#include "common/command.h"

#include <iostream>

#include "base/status.h"

namespace funcol::tools {

int complain(const absl::Status& status, int exit_status) {
  // One write, so that the lines of several ranks do not interleave.
  std::cerr << detail::text("funcol: ", status.message(), "\n");
  return exit_status;
}

bool is_bad_request(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status);
}

int complain_of_start(const absl::Status& status) {
  return complain(status, is_bad_request(status) ? kExitBadUsage : kExitCheckFailed);
}

}  // namespace funcol::tools
