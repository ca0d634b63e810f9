#pragma once

#include <sys/types.h>

#include <vector>

namespace funcol::tools {

// This process's children, their children and so on, parents first, without `excluded` and their
// descendants. Empty if /proc is missing or numbers the processes of another namespace.
std::vector<pid_t> find_descendants(const std::vector<pid_t>& excluded = {});

}  // namespace funcol::tools
