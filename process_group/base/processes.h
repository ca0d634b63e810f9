// What /proc shows of other processes.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

namespace funcol::detail {

// A unique name for a running process: its pid, then fields that tell it from earlier, later or
// remote processes with the same pid. Empty if the process has ended or /proc hides it.
std::optional<std::string> name_process(pid_t pid);

enum class ProcessState { kRunning, kStopped, kEnded };

// A zombie has ended, and so has a process that /proc hides.
ProcessState state_of(pid_t pid);

// Returns 0 if the process has no parent or /proc hides it. A zombie still has a parent.
pid_t parent_of(pid_t pid);

// The environment that the process was started with. Empty if reading is not permitted.
std::map<std::string, std::string> first_environment_of(pid_t pid);

}  // namespace funcol::detail
