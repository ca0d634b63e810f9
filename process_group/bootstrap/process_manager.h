// Asks a launcher for the size of its job, where no variable gives the size.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>

#include "base/deadline.h"

namespace funcol::detail {

struct JobSize {
  int size = 0;
  std::optional<int> local_rank = {};
  std::optional<int> local_size = {};
};

// Asks the server at PMI_PORT, in version 1 of the PMI wire protocol.
absl::StatusOr<JobSize> ask_pmi_port(const Deadline& deadline);

// Asks through libpmix, which is loaded only now. `launcher` is the process whose copy of the
// library is preferred, since launchers are often installed outside the loader's search path.
absl::StatusOr<JobSize> ask_pmix(pid_t launcher);

}  // namespace funcol::detail
