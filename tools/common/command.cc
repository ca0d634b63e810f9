#include "common/command.h"

#include <absl/strings/str_split.h>

#include <iostream>

#include "common/output.h"

namespace funcol::tools {

int complain(const absl::Status& status, int exit_status) {
  std::string lines = "funcol: ";
  for (const auto line : absl::StrSplit(status.message(), '\n')) {
    lines.append(printable({line.data(), line.size()})).push_back('\n');
  }
  // One write, so that the lines of several ranks do not interleave.
  std::cerr << lines;
  return exit_status;
}

bool is_bad_request(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status);
}

int complain_of_start(const absl::Status& status) {
  return complain(status, is_bad_request(status) ? kExitBadUsage : kExitCheckFailed);
}

}  // namespace funcol::tools
