// How the ranks of a job on one host learn the store's port when their launcher gives none: rank 0
// tells it, to its own user alone, on a local socket that is named after the job.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "base/deadline.h"

namespace funcol::detail::store {

class PortNotice;

// Answers from a thread of its own, for as long as the result is held.
absl::StatusOr<std::shared_ptr<PortNotice>> announce_port(const std::string& job, int port);

// One attempt. kUnavailable means that nobody announces a port for the job.
absl::StatusOr<int> ask_for_port(const std::string& job, const Deadline& deadline);

}  // namespace funcol::detail::store
