// Each rank keeps a record of its latest calls, and writes it to a file when a group fails.
// `funcol trace` reads those files.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "funcol/process_group/process_group.h"

namespace funcol {

// Writes this rank's record, of all groups in the world of `group`, and gives the file's path. It
// involves no other rank. Any thread may call it, also while another waits; a signal handler may
// not. With no `directory`, the file goes where it would on a failure. Fails if it cannot be
// written within 2 seconds.
absl::StatusOr<std::string> write_flight_record(const ProcessGroup& group,
                                                std::string_view directory = {});

}  // namespace funcol
