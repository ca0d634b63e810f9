// How the ranks of a job on one host learn the store's port when their launcher gives none. Rank 0
// tells the port, to its own user alone, on a local socket that is named after the job.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "base/deadline.h"

namespace funcol::detail {

// Answers from a new thread, for as long as the result is held.
absl::StatusOr<std::shared_ptr<const void>> announce_port(const std::string& job, int port);

// Makes one attempt. kUnavailable means that no process announces a port for the job.
absl::StatusOr<int> ask_for_port(const std::string& job, const Deadline& deadline);

}  // namespace funcol::detail
