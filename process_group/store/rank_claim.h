#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include <optional>
#include <string>

#include "funcol/process_group/store.h"

namespace funcol::detail::store {

// A running process's id and start time, which no later process shares. Empty if it has ended, or
// if /proc does not show it.
std::optional<std::string> name_process(pid_t pid);

// Makes `rank` the process's that name_process called `own_name`, until it ends. Fails if another
// running process has it.
absl::Status claim_rank(Store& store, const std::string& key_prefix, int rank,
                        const std::string& own_name);

}  // namespace funcol::detail::store
