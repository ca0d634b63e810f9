#include "base/log.h"

#include <absl/strings/escaping.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>
#include <string>

#include "base/fork.h"
#include "base/status.h"
#include "base/variable.h"

namespace funcol::detail {
namespace {

std::string log_setting() {
  const std::string level = variable("FUNCOL_LOG");
  return level.empty() ? "off" : level;
}

// The logger stays out of spdlog's registry, which belongs to the program. It has its own mutex,
// since a forked child may inherit the mutex of spdlog's console sinks locked.
struct ProcessLog {
  const spdlog::level::level_enum least = spdlog::level::from_str(log_setting());
  std::mutex mutex;
  spdlog::logger logger{"funcol", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

// Group names and abort reasons are the user's text, and must not pass for lines of the log.
std::string on_one_line(std::string_view message) {
  std::string line;
  for (const char c : message) {
    const bool control = static_cast<unsigned char>(c) < ' ';
    line += control ? absl::CEscape({&c, 1}) : std::string(1, c);
  }
  return line;
}

bool is_logged(spdlog::level::level_enum level) {
  return level >= process_local<ProcessLog>().least;
}

void write_log_line(spdlog::level::level_enum level, const std::string& tag,
                    std::string_view message) {
  auto& process_log = process_local<ProcessLog>();
  const std::string line = (tag.empty() ? "" : text('[', tag, "] ")) + on_one_line(message);
  const std::lock_guard lock(process_log.mutex);
  process_log.logger.log(level, spdlog::string_view_t(line));
}

}  // namespace

void log(LogLevel level, int world_rank, std::string_view message) {
  const auto severity = level == LogLevel::kInfo ? spdlog::level::info : spdlog::level::err;
  if (is_logged(severity)) write_log_line(severity, text("rank ", world_rank), message);
}

void log_store_warning(std::string_view message) {
  if (is_logged(spdlog::level::warn)) write_log_line(spdlog::level::warn, "store", message);
}

void log_always(std::optional<int> world_rank, std::string_view message) {
  write_log_line(spdlog::level::err, world_rank ? text("rank ", *world_rank) : "", message);
}

absl::Status check_log_setting() {
  const std::string setting = log_setting();
  // spdlog takes any word that it does not know for "off".
  if (setting == "off" || spdlog::level::from_str(setting) != spdlog::level::off) {
    return absl::OkStatus();
  }
  return invalid("FUNCOL_LOG=", quote(setting),
                 " is not a level; the choices are off, error, warning and info");
}

}  // namespace funcol::detail
