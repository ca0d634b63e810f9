#include "runtime/environment.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <cstdlib>
#include <optional>
#include <vector>

#include "base/status.h"
#include "runtime/checks.h"

namespace funcol::detail {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Minutes(10);
// Ranks of one host are numbered in 16 bits.
constexpr int kMostRanks = 65535;

// Empty counts as not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<int> integer_setting(const char* name, std::optional<int> given, int least,
                                    int most) {
  int value = given.value_or(0);
  const bool parsed = given || absl::SimpleAtoi(variable(name), &value);
  if (parsed && value >= least && value <= most) return value;
  return invalid(given ? text("the option given for ", name, ", ", value, ",")
                       : text(name, "=\"", variable(name), "\""),
                 " is not a whole number from ", least, " to ", most);
}

absl::StatusOr<absl::Duration> read_timeout(const InitOptions& options) {
  FUNCOL_RETURN_IF_ERROR(check_timeout(options.timeout));
  if (options.timeout) return *options.timeout;
  const std::string setting = variable("FUNCOL_TIMEOUT");
  if (setting.empty()) return kDefaultTimeout;
  absl::Duration timeout;
  if (absl::ParseDuration(setting, &timeout) && timeout > absl::ZeroDuration()) return timeout;
  return invalid("FUNCOL_TIMEOUT=\"", setting, "\" is not a positive duration such as 30s or 5m");
}

absl::Status check_backend(const InitOptions& options) {
  const bool given = !options.backend.empty();
  const std::string name = given ? std::string(options.backend) : variable("FUNCOL_BACKEND");
  if (name.empty() || name == "auto" || name == "shm") return absl::OkStatus();
  return invalid("this build of funcol has no backend \"", name, "\"",
                 given ? "" : " (from FUNCOL_BACKEND)", "; the choices are auto and shm");
}

// True if nothing says that there are other ranks.
absl::StatusOr<bool> is_alone(const InitOptions& options) {
  std::vector<std::string> set;
  std::vector<std::string> missing;
  const auto need = [&](const char* name) {
    (variable(name).empty() ? missing : set).push_back(name);
  };
  if (!options.rank) need("RANK");
  if (!options.size) need("WORLD_SIZE");
  if (options.store == nullptr && options.size != 1) {
    need("MASTER_ADDR");
    need("MASTER_PORT");
  }
  if (missing.empty()) return false;
  if (set.empty() && !options.rank && !options.size) return true;
  if (options.size == 1 && !options.rank) return true;
  return invalid(absl::StrJoin(missing, ", "), missing.size() == 1 ? " is" : " are",
                 " not set; set what is missing, or start the program with `funcol run`");
}

bool launcher_serves_store() {
  // Variables are inherited, so a launcher's word counts only for the address that it gave.
  return variable("TORCHELASTIC_USE_AGENT_STORE") == "True" ||
         variable("FUNCOL_LAUNCHER_STORE") ==
             variable("MASTER_ADDR") + ":" + variable("MASTER_PORT");
}

}  // namespace

absl::StatusOr<Settings> read_settings(const InitOptions& options) {
  Settings settings;
  FUNCOL_RETURN_IF_ERROR(check_backend(options));
  FUNCOL_RETURN_IF_ERROR(check_device(options.device.value_or(Device::cpu())));
  FUNCOL_ASSIGN_OR_RETURN(settings.timeout, read_timeout(options));
  FUNCOL_ASSIGN_OR_RETURN(const bool alone, is_alone(options));
  if (alone) return settings;

  FUNCOL_ASSIGN_OR_RETURN(settings.size,
                          integer_setting("WORLD_SIZE", options.size, 1, kMostRanks));
  FUNCOL_ASSIGN_OR_RETURN(settings.rank,
                          integer_setting("RANK", options.rank, 0, settings.size - 1));
  settings.key_prefix = text("funcol/", variable("TORCHELASTIC_RESTART_COUNT"), "/");
  if (options.store != nullptr || options.size == 1) return settings;

  settings.host = variable("MASTER_ADDR");
  FUNCOL_ASSIGN_OR_RETURN(settings.port, integer_setting("MASTER_PORT", std::nullopt, 1, 65535));
  settings.serves_store = settings.rank == 0 && !launcher_serves_store();
  return settings;
}

}  // namespace funcol::detail
