// What /proc shows of other processes.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

namespace funcol::detail {

// A running process's id and then what sets it apart from any other with that id: earlier, later,
// or on another host. Empty if it has ended, or if /proc does not show it.
std::optional<std::string> name_process(pid_t pid);

// 0 if it has none, or if /proc does not show it.
pid_t parent_of(pid_t pid);

// The variables that it was started with; none if they may not be read.
std::map<std::string, std::string> first_environment_of(pid_t pid);

}  // namespace funcol::detail
