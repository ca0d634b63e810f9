// Start-up for a world that may span hosts.
#pragma once

#include "bootstrap/bootstrap.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// Whether this build has the backend net. If not, start_backend refuses.
bool is_built();

// Loads libfabric, and says what this host would offer a job that crosses hosts.
absl::StatusOr<std::string> survey_network(const Settings& settings);

// Begins the unique id that start_backend publishes, and never the id of shm::start_backend.
inline constexpr char kUniqueIdMark[] = "hosts ";

// Finds out which ranks can share memory, and blocks until all ranks can reach each other. If all
// ranks share one host, the result is the shared-memory backend.
absl::StatusOr<std::unique_ptr<Backend>> start_backend(Bootstrap& bootstrap);

}  // namespace funcol::detail::net
