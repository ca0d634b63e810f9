#pragma once

#include <absl/status/status.h>

#include <string>

#include "funcol/process_group/store.h"

namespace funcol::detail::store {

// Makes `rank` the process's that name_process called `own_name`, until it ends. Fails if another
// running process of this host has it; whether one elsewhere still runs cannot be known.
absl::Status claim_rank(Store& store, const std::string& key_prefix, int rank,
                        const std::string& own_name);

}  // namespace funcol::detail::store
