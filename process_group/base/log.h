#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string_view>

namespace funcol::detail {

enum class LogLevel { kInfo, kError };

// Writes a line to standard error if FUNCOL_LOG names this level or a lower one.
void log(LogLevel level, int world_rank, std::string_view message);
// Logs a warning from a store's server, which has no rank when a launcher hosts it.
void log_store_warning(std::string_view message);

// Writes an error whatever FUNCOL_LOG says. For errors that would otherwise go unseen.
void log_always(std::optional<int> world_rank, std::string_view message);

// Refuses a FUNCOL_LOG that names no level.
absl::Status check_log_setting();

}  // namespace funcol::detail
