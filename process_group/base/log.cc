#include "base/log.h"

#include <absl/strings/escaping.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>
#include <memory>
#include <string>

#include "base/status.h"

namespace funcol::detail {
namespace {

// Kept out of spdlog's registry, which belongs to the program, and never destroyed, since
// background threads may outlive main.
spdlog::logger* make_logger() {
  const char* level = std::getenv("FUNCOL_LOG");
  if (level == nullptr) return nullptr;
  auto* logger = new spdlog::logger("funcol", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_level(spdlog::level::from_str(level));
  return logger;
}

// Group names and abort reasons are the user's text, and must not pass for lines of the log.
std::string on_one_line(std::string_view message) {
  std::string line;
  for (const char c : message) {
    const bool control = static_cast<unsigned char>(c) < ' ';
    line += control ? absl::CEscape({&c, 1}) : std::string(1, c);
  }
  return line;
}

}  // namespace

void log(LogLevel level, int world_rank, std::string_view message) {
  static spdlog::logger* const logger = make_logger();
  if (logger == nullptr) return;
  const std::string line = text("[rank ", world_rank, "] ", on_one_line(message));
  logger->log(level == LogLevel::kInfo ? spdlog::level::info : spdlog::level::err,
              spdlog::string_view_t(line));
}

}  // namespace funcol::detail
