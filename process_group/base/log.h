#pragma once

#include <string_view>

namespace funcol::detail {

enum class LogLevel { kInfo, kError };

// Writes a line to standard error if FUNCOL_LOG names this level or a lower one.
void log(LogLevel level, int world_rank, std::string_view message);

}  // namespace funcol::detail
