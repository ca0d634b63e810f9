#pragma once

#include <sys/types.h>

#include <vector>

namespace funcol::tools {

// This process's children, their children and so on, parents first. Empty if /proc is missing or
// numbers the processes of another namespace.
std::vector<pid_t> find_descendants();

}  // namespace funcol::tools
