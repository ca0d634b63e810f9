// Passes an invitation through a store that may hold the keys of earlier attempts, cut short at any
// point, as torchrun's does. Nothing tells a rank which attempt it is in, since each agent counts
// restarts for itself. So rank 0 opens a round, and answers only once every guest has signed it. An
// answer that a guest accepts was thus written after the guest began, by a rank 0 that was alive.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "base/deadline.h"
#include "bootstrap/environment.h"
#include "funcol/process_group/store.h"

namespace funcol::detail::store {

// For rank 0. It waits for the guests, names those that do not come, and gives the round's number.
absl::StatusOr<int64_t> give_fresh_invitation(Store& store, const Settings& settings,
                                              const std::string& invitation,
                                              const Deadline& deadline);
absl::Status replace_fresh_invitation(Store& store, const Settings& settings, int64_t round,
                                      const std::string& invitation);

// For the other ranks.
absl::StatusOr<std::string> take_fresh_invitation(Store& store, const Settings& settings,
                                                  const Deadline& deadline);

}  // namespace funcol::detail::store
