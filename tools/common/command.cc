#include "common/command.h"

#include <iostream>

#include "base/status.h"

namespace funcol::tools {

int complain(const absl::Status& status, int exit_status) {
  // One write, so that the lines of several ranks do not interleave.
  std::cerr << detail::text("funcol: ", status.message(), "\n");
  return exit_status;
}

}  // namespace funcol::tools
