// Start-up for a world that may span hosts.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "base/deadline.h"
#include "bootstrap/environment.h"
#include "funcol/process_group/store.h"
#include "transport/backend.h"

namespace funcol::detail::net {

// Whether this build has Gloo. If not, the functions below refuse.
bool is_built();

// What rank 0 passes to the others in place of an invitation to its shared memory.
inline constexpr char kInvitationMark[] = "hosts ";
std::string make_invitation(const Settings& settings);

// Finds out which ranks can share memory, and blocks until all can reach each other. If that is all
// of them, the result is the shared-memory backend.
absl::StatusOr<std::unique_ptr<Backend>> start_backend(const Settings& settings, Store& store,
                                                       const std::string& invitation,
                                                       const Deadline& deadline);

}  // namespace funcol::detail::net
