// Where the library's suite runs. Tests take their groups from on_ranks or on_processes, and their
// tensors from array.h, all of which follow this.
#pragma once

#include <string_view>

#include "funcol/process_group/device.h"

namespace funcol::test {

inline constexpr std::string_view kTestBackend = "shm";
inline constexpr Device kTestDevice = Device::cpu();

}  // namespace funcol::test
